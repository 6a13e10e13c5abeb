#pragma once

#include <cstdlib>
#include <optional>
#include <string_view>

#include "ir/support/error.h"

namespace onnxopt::testing {

/// Each fuzzer defines this. An exception that leaves it is a finding.
void fuzz(std::string_view bytes);

/// What `read` returns, or nothing if it throws Error, which is how bad input should end.
template <typename Read>
auto unlessRefused(Read read) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const Error&) {
    return std::nullopt;
  }
}

inline void require(bool condition) {
  if (!condition) std::abort();
}

}  // namespace onnxopt::testing
