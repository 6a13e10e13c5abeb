#include "passes/runtime/ort_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdlib>
#include <deque>
#include <mutex>
#include <new>
#include <span>
#include <vector>

namespace onnxopt::ort {
namespace {

constexpr const char* kLibrary = ONNXRUNTIME_LIBRARY_NAME;
/// The API only grows, and this version has all that we call.
constexpr uint32_t kOldestApi = 18;
constexpr std::align_val_t kAlignment{64};

thread_local uint64_t largestAllocation = UINT64_MAX;

/// The folders that the loader searches on behalf of the executable.
std::vector<std::filesystem::path> searchPath() {
  void* program = ::dlopen(nullptr, RTLD_LAZY);
  Dl_serinfo size{};
  if (::dlinfo(program, RTLD_DI_SERINFOSIZE, &size) != 0) return {};
  std::vector<Dl_serinfo> buffer((size.dls_size / sizeof(Dl_serinfo)) + 1, size);
  if (::dlinfo(program, RTLD_DI_SERINFO, buffer.data()) != 0) return {};
  std::vector<std::filesystem::path> folders;
  for (const Dl_serpath& entry : std::span(&buffer[0].dls_serpath[0], size.dls_cnt)) {
    folders.emplace_back(entry.dls_name);
  }
  return folders;
}

void* openLibrary(const std::filesystem::path& path) {
  // The library reads this as it loads, and otherwise reports its use over the network.
  ::setenv("ORT_DISABLE_TELEMETRY", "1", /*replace=*/1);
  if (!path.empty()) return ::dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW);
  // A sanitizer calls dlopen from its own library, to which our run path does not apply.
  for (const std::filesystem::path& folder : searchPath()) {
    if (void* library = ::dlopen((folder / kLibrary).c_str(), RTLD_NOW)) return library;
  }
  return ::dlopen(kLibrary, RTLD_NOW);
}

void loadApi(const std::filesystem::path& path) {
  void* library = openLibrary(path);
  void* entry = library != nullptr ? ::dlsym(library, "OrtGetApiBase") : nullptr;
  if (entry == nullptr) {
    throw Error(fmt::format("cannot load ONNX Runtime: {}", printable(::dlerror())));
  }
  const OrtApiBase* base = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
  const OrtApi* api = base->GetApi(kOldestApi);
  if (api == nullptr) {
    throw Error(fmt::format("ONNX Runtime {} is too old; use 1.{} or later",
                            printable(base->GetVersionString()), kOldestApi));
  }
  Ort::InitApi(api);
}

struct BoundedAllocator : OrtAllocator {
  BoundedAllocator() : OrtAllocator{} {
    version = kOldestApi;
    Alloc = [](OrtAllocator*, size_t size) {
      if (size > largestAllocation) throw std::bad_alloc();
      // Vector kernels may read a little past the end.
      return ::operator new(size + static_cast<size_t>(kAlignment), kAlignment);
    };
    Free = [](OrtAllocator*, void* block) { ::operator delete(block, kAlignment); };
    Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
      return static_cast<const BoundedAllocator*>(self)->memory;
    };
  }

  Ort::MemoryInfo memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
};

struct Environment {
  Environment() {
    handle.DisableTelemetryEvents();
    handle.RegisterAllocator(&allocator);
  }

  Ort::Env handle{ORT_LOGGING_LEVEL_FATAL, "onnxopt"};
  BoundedAllocator allocator;
};

/// The last is in use. None is ever released, as a session may outlive static destructors.
std::deque<Environment>& environments() {
  static auto* const all = new std::deque<Environment>;
  return *all;
}

}  // namespace

void switchLibrary(const std::filesystem::path& library) {
  loadApi(library);
  translatingErrors([] { environments().emplace_back(); });
}

Ort::Env& environment() {
  static std::mutex loading;
  const std::scoped_lock lock(loading);
  if (environments().empty()) switchLibrary({});
  return environments().back().handle;
}

void limitAllocations(uint64_t mostBytes) { largestAllocation = mostBytes; }

}  // namespace onnxopt::ort
