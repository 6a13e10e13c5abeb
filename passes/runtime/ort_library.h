#pragma once

// Nothing links against the runtime, so its C++ wrapper must not look for the API at startup.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <cstdint>
#include <filesystem>

#include "passes/runtime/refusal.h"

// ONNX Runtime's library, for this folder only.

namespace onnxopt::ort {

/// What all sessions share. The first call loads the library, and must come before any other use of
/// the wrapper. Throws Error.
Ort::Env& environment();

/// Uses `library` from now on. No object of an earlier one may be touched again, so this is for a
/// process that has just been forked. Throws Error.
void switchLibrary(const std::filesystem::path& library);

/// Bounds each allocation on this thread, in the sessions that use the environment's allocator.
void limitAllocations(uint64_t mostBytes);

/// Calls `action`, and throws the runtime's failures as RuntimeRefusal.
template <typename Action>
auto translatingErrors(Action action) {
  try {
    return action();
  } catch (const Ort::Exception& error) {
    throw RuntimeRefusal(plainMessage(error.what()));
  }
}

}  // namespace onnxopt::ort
