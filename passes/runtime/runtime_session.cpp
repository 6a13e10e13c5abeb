#include "passes/runtime/runtime_session.h"

#include <absl/container/flat_hash_set.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <onnxruntime_c_api.h>
#include <sys/mman.h>
#include <unistd.h>

#include <new>

#include "ir/tensor/data_file.h"

namespace onnxopt {
namespace {

constexpr const char* kLibrary = ONNXRUNTIME_LIBRARY_NAME;
constexpr std::align_val_t kAlignment{64};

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

void* openLibrary() {
  // The library reads this as it loads, and otherwise reports its use over the network.
  ::setenv("ORT_DISABLE_TELEMETRY", "1", /*replace=*/1);
  // A sanitizer calls dlopen from its own library, to which our run path does not apply.
  for (const std::filesystem::path& folder : searchPath()) {
    if (void* library = ::dlopen((folder / kLibrary).c_str(), RTLD_NOW)) return library;
  }
  return ::dlopen(kLibrary, RTLD_NOW);
}

const OrtApi& loadApi() {
  void* library = openLibrary();
  void* entry = library != nullptr ? ::dlsym(library, "OrtGetApiBase") : nullptr;
  if (entry == nullptr) {
    throw Error(fmt::format("cannot load ONNX Runtime: {}", printable(::dlerror())));
  }
  const OrtApiBase* base = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    throw Error(fmt::format("ONNX Runtime {} is too old; install 1.{} or later",
                            base->GetVersionString(), ORT_API_VERSION));
  }
  return *api;
}

const OrtApi& api() {
  static const OrtApi& loaded = loadApi();
  return loaded;
}

struct Release {
  void operator()(OrtStatus* status) const { api().ReleaseStatus(status); }
  void operator()(OrtValue* value) const { api().ReleaseValue(value); }
  void operator()(OrtSession* session) const { api().ReleaseSession(session); }
  void operator()(OrtSessionOptions* options) const { api().ReleaseSessionOptions(options); }
  void operator()(OrtTensorTypeAndShapeInfo* info) const {
    api().ReleaseTensorTypeAndShapeInfo(info);
  }
};
template <typename T>
using Owned = std::unique_ptr<T, Release>;

/// Drops the source file and function that the runtime puts in front of a cause.
std::string withoutSourceLocation(std::string message) {
  const size_t file = message.find("/onnxruntime/core/");
  const size_t function = message.find(") ", file);
  if (function == std::string::npos) return message;
  const size_t begin = message.rfind(' ', file) + 1;
  return message.erase(begin, function + 2 - begin);
}

void check(OrtStatus* result) {
  const Owned<OrtStatus> status(result);
  if (status == nullptr) return;
  const std::string message = withoutSourceLocation(api().GetErrorMessage(result));
  throw RuntimeRefusal(printable(message.substr(0, message.find_last_not_of("\n ") + 1)));
}

/// Calls a function of the C API and returns what it wrote to its last parameter.
template <typename Result, typename Function, typename... Arguments>
Result get(Function function, Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result));
  return result;
}

template <typename T, typename Function, typename... Arguments>
Owned<T> create(Function function, Arguments... arguments) {
  return Owned<T>(get<T*>(function, arguments...));
}

thread_local uint64_t largestAllocation = UINT64_MAX;

/// What all sessions share. It is never released, as a session may outlive static destructors.
struct Environment {
  Environment()
      : handle(get<OrtEnv*>(api().CreateEnv, ORT_LOGGING_LEVEL_FATAL, "onnxopt")),
        memory(
            get<OrtMemoryInfo*>(api().CreateCpuMemoryInfo, OrtDeviceAllocator, OrtMemTypeDefault)),
        allocator(get<OrtAllocator*>(api().GetAllocatorWithDefaultOptions)) {
    check(api().DisableTelemetryEvents(handle));
    bounded.version = ORT_API_VERSION;
    bounded.Alloc = [](OrtAllocator*, size_t size) {
      if (size > largestAllocation) throw std::bad_alloc();
      // Vector kernels may read a little past the end.
      return ::operator new(size + static_cast<size_t>(kAlignment), kAlignment);
    };
    bounded.Free = [](OrtAllocator*, void* block) { ::operator delete(block, kAlignment); };
    bounded.Info = [](const OrtAllocator*) -> const OrtMemoryInfo* { return boundedMemory; };
    boundedMemory = memory;
    check(api().RegisterAllocator(handle, &bounded));
  }

  static inline const OrtMemoryInfo* boundedMemory = nullptr;
  OrtEnv* handle;
  OrtMemoryInfo* memory;
  OrtAllocator* allocator;
  OrtAllocator bounded{};
};

const Environment& environment() {
  static Environment shared;
  return shared;
}

Owned<OrtSessionOptions> plainOptions() {
  environment();
  auto options = create<OrtSessionOptions>(api().CreateSessionOptions);
  check(api().SetSessionGraphOptimizationLevel(options.get(), ORT_DISABLE_ALL));
  check(api().SetSessionLogSeverityLevel(options.get(), ORT_LOGGING_LEVEL_FATAL));
  check(api().AddSessionConfigEntry(options.get(), "session.intra_op.allow_spinning", "0"));
  return options;
}

/// The bytes of a large range of a file without reading them, or null.
std::shared_ptr<const char> mapBytes(const Tensor& tensor) {
  constexpr uint64_t kLeastMapped = 1U << 16U;
  const auto* range = std::get_if<Tensor::FileRange>(&tensor.storage());
  if (range == nullptr || range->size < kLeastMapped || range->offset % 16 != 0) return nullptr;
  const uint64_t lead = range->offset % static_cast<uint64_t>(::sysconf(_SC_PAGESIZE));
  const uint64_t size = lead + range->size;
  void* start =
      ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, DataFile::Descriptor(*range->file).get(),
             static_cast<off_t>(range->offset - lead));
  if (start == MAP_FAILED) return nullptr;
  return {static_cast<const char*>(start) + lead, [=](const char*) { ::munmap(start, size); }};
}

/// A tensor as the runtime takes it, with whatever keeps its bytes alive.
class Input {
 public:
  explicit Input(TensorPtr tensor) : tensor_(std::move(tensor)), mapped_(mapBytes(*tensor_)) {
    const auto type = static_cast<ONNXTensorElementDataType>(tensor_->dtype());
    const Ints& dims = tensor_->dims();
    if (const auto* strings = tensor_->strings()) {
      value_ = create<OrtValue>(api().CreateTensorAsOrtValue, environment().allocator, dims.data(),
                                dims.size(), type);
      for (size_t i = 0; i < strings->size(); ++i) {
        const std::string& text = (*strings)[i];
        text.copy(get<char*>(api().GetResizedStringTensorElementBuffer, value(), i, text.size()),
                  text.size());
      }
      return;
    }
    if (mapped_ == nullptr) bytes_ = tensor_->bytes();
    if (mapped_ == nullptr && !bytes_) throw RuntimeRefusal("the data of a tensor is missing");
    const char* data = bytes_ ? bytes_->view().data() : mapped_.get();
    value_ = create<OrtValue>(api().CreateTensorWithDataAsOrtValue, environment().memory,
                              const_cast<char*>(data), tensor_->byteSize(), dims.data(),
                              dims.size(), type);
  }

  OrtValue* value() const { return value_.get(); }

 private:
  TensorPtr tensor_;
  std::shared_ptr<const char> mapped_;
  std::optional<Bytes> bytes_;
  Owned<OrtValue> value_;
};

TensorPtr toTensor(OrtValue* value) {
  const auto info = create<OrtTensorTypeAndShapeInfo>(api().GetTensorTypeAndShape, value);
  const auto dtype =
      static_cast<DType>(get<ONNXTensorElementDataType>(api().GetTensorElementType, info.get()));
  Ints dims(get<size_t>(api().GetDimensionsCount, info.get()));
  check(api().GetDimensions(info.get(), dims.data(), dims.size()));
  if (dtype == DType::String) {
    std::vector<std::string> strings(elementCountOf(dims).value_or(0));
    for (size_t i = 0; i < strings.size(); ++i) {
      strings[i].resize(get<size_t>(api().GetStringTensorElementLength, value, i));
      check(api().GetStringTensorElement(value, strings[i].size(), i, strings[i].data()));
    }
    return Tensor::fromStrings(std::move(dims), std::move(strings));
  }
  const auto size = byteSizeOf(dtype, dims);
  if (!size) throw RuntimeRefusal("an output has an element type that onnxopt does not know");
  const auto* data = static_cast<const char*>(get<void*>(api().GetTensorMutableData, value));
  return Tensor::fromBytes(dtype, std::move(dims), *size != 0 ? std::string(data, *size) : "");
}

void flatten(const std::string& name, OrtValue* value, NamedTensors& into) {
  if (value == nullptr || get<int>(api().HasValue, value) == 0) return;
  const auto part = [&](size_t index) {
    return create<OrtValue>(api().GetValue, value, static_cast<int>(index),
                            environment().allocator);
  };
  switch (get<ONNXType>(api().GetValueType, value)) {
    case ONNX_TYPE_TENSOR:
      into[name] = toTensor(value);
      return;
    case ONNX_TYPE_SEQUENCE:
      for (size_t i = 0, count = get<size_t>(api().GetValueCount, value); i < count; ++i) {
        flatten(fmt::format("{}[{}]", name, i), part(i).get(), into);
      }
      return;
    case ONNX_TYPE_MAP:
      flatten(name + ".keys", part(0).get(), into);
      flatten(name + ".values", part(1).get(), into);
      return;
    default:
      throw RuntimeRefusal(fmt::format("output {} is sparse or opaque", quote(name)));
  }
}

using CountFunction = decltype(OrtApi::SessionGetInputCount);
using NameFunction = decltype(OrtApi::SessionGetInputName);

std::vector<std::string> namesOf(const OrtSession* session, CountFunction count,
                                 NameFunction name) {
  std::vector<std::string> names(get<size_t>(count, session));
  for (size_t i = 0; i < names.size(); ++i) {
    char* text = get<char*>(name, session, i, environment().allocator);
    names[i] = text;
    check(api().AllocatorFree(environment().allocator, text));
  }
  return names;
}

}  // namespace

struct RuntimeSession::State {
  Owned<OrtSession> session;
  absl::flat_hash_set<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Input> bound;
};

RuntimeSession::RuntimeSession(std::string_view model, Purpose purpose)
    : state_(std::make_unique<State>()) {
  const auto options = plainOptions();
  if (purpose == Purpose::Folding) {
    check(api().SetIntraOpNumThreads(options.get(), 1));
    check(api().DisableMemPattern(options.get()));
    check(api().AddSessionConfigEntry(options.get(), "session.use_env_allocators", "1"));
  }
  state_->session = create<OrtSession>(api().CreateSessionFromArray, environment().handle,
                                       model.data(), model.size(), options.get());
  const OrtSession* session = state_->session.get();
  for (const auto& names : {namesOf(session, api().SessionGetInputCount, api().SessionGetInputName),
                            namesOf(session, api().SessionGetOverridableInitializerCount,
                                    api().SessionGetOverridableInitializerName)}) {
    state_->inputs.insert(names.begin(), names.end());
  }
  state_->outputs = namesOf(session, api().SessionGetOutputCount, api().SessionGetOutputName);
}

RuntimeSession::~RuntimeSession() = default;

void RuntimeSession::bind(const std::string& input, const TensorPtr& tensor) {
  state_->bound.insert_or_assign(input, Input(tensor));
}

NamedTensors RuntimeSession::run(const NamedTensors& feed, uint64_t mostBytes) {
  std::vector<Input> fed;
  std::vector<const char*> inputNames;
  std::vector<const OrtValue*> inputs;
  for (const auto& [name, tensor] : feed) {
    if (!state_->inputs.contains(name)) continue;
    inputNames.push_back(name.c_str());
    inputs.push_back(fed.emplace_back(tensor).value());
  }
  for (const auto& [name, input] : state_->bound) {
    if (feed.contains(name)) continue;
    inputNames.push_back(name.c_str());
    inputs.push_back(input.value());
  }
  std::vector<const char*> outputNames;
  for (const std::string& name : state_->outputs) outputNames.push_back(name.c_str());
  std::vector<OrtValue*> outputs(outputNames.size());

  largestAllocation = mostBytes;
  OrtStatus* status =
      api().Run(state_->session.get(), nullptr, inputNames.data(), inputs.data(), inputs.size(),
                outputNames.data(), outputNames.size(), outputs.data());
  largestAllocation = UINT64_MAX;
  const std::vector<Owned<OrtValue>> owners(outputs.begin(), outputs.end());
  check(status);

  NamedTensors results;
  for (size_t i = 0; i < outputs.size(); ++i) flatten(state_->outputs[i], outputs[i], results);
  return results;
}

void writePrepackedModel(const std::filesystem::path& source, const std::filesystem::path& target,
                         const std::string& dataName) {
  const auto options = plainOptions();
  // As deployed, because fusion decides which kernel packs a weight.
  check(api().SetSessionGraphOptimizationLevel(options.get(), ORT_ENABLE_ALL));
  check(api().SetOptimizedModelFilePath(options.get(), target.c_str()));
  for (const auto& [key, value] : std::initializer_list<std::pair<const char*, const char*>>{
           {"session.optimized_model_external_initializers_file_name", dataName.c_str()},
           {"session.optimized_model_external_initializers_min_size_in_bytes", "1024"},
           {"session.save_external_prepacked_constant_initializers", "1"}}) {
    check(api().AddSessionConfigEntry(options.get(), key, value));
  }
  create<OrtSession>(api().CreateSession, environment().handle, source.c_str(), options.get());
}

}  // namespace onnxopt
