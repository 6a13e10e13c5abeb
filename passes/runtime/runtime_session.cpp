#include "passes/runtime/runtime_session.h"

#include <absl/cleanup/cleanup.h>
#include <absl/container/flat_hash_set.h>
#include <fmt/format.h>

#include <map>
#include <utility>
#include <vector>

#include "ir/io/proto/model_encoder.h"
#include "ir/io/save.h"
#include "ir/io/thresholds.h"
#include "ir/support/stopwatch.h"
#include "passes/runtime/ort_values.h"

namespace onnxopt {
namespace {

using Purpose = RuntimeSession::Purpose;

Ort::SessionOptions settingsFor(Purpose purpose, const SessionOptions& options) {
  ort::environment();
  Ort::SessionOptions settings;
  if (purpose != Purpose::Deployment) settings.SetGraphOptimizationLevel(ORT_DISABLE_ALL);
  settings.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
  // Threads that spin between runs would take their cores from the other model.
  settings.AddConfigEntry("session.force_spinning_stop", "1");
  settings.SetIntraOpNumThreads(static_cast<int>(options.threads));
  if (purpose != Purpose::Deployment) {
    settings.AddConfigEntry("session.intra_op.allow_spinning", "0");
  }
  if (purpose == Purpose::Folding) {
    settings.SetIntraOpNumThreads(1);
    settings.DisableMemPattern();
    settings.AddConfigEntry("session.use_env_allocators", "1");
  }
  if (!options.profileFolder.empty()) {
    settings.EnableProfiling((options.profileFolder / "profile").c_str());
  }
  return settings;
}

/// Presents each large weight as a data file in memory. So it stays an initializer, which the
/// runtime may fold and pack, and protobuf's limit of 2 GiB does not matter.
Ort::Session loadWithWeightsApart(Model& model, Ort::SessionOptions& settings) {
  absl::flat_hash_set<const Tensor*> large;
  const auto consider = [&](const TensorPtr& tensor) {
    if (tensor != nullptr && !tensor->isMissing() && isLargeWeight(*tensor))
      large.insert(tensor.get());
  };
  for (const Value* input : model.graph().inputs()) consider(input->defaultValue());
  for (Value* constant : model.constants()) {
    consider(constant->constant());
    // The runtime looks for such files on behalf of the main graph only.
    if (large.contains(constant->constant().get())) constant->keepInMainGraph();
  }
  std::vector<ort::HeldBytes> held;
  std::vector<std::string> names;
  std::vector<char*> buffers;
  std::vector<size_t> sizes;
  const io::WireWriter encoded =
      io::encodeModel(model, [&](const TensorPtr& tensor, io::TensorRole role) {
        if (role != io::TensorRole::Weight || !large.contains(tensor.get())) {
          return io::placeInside(tensor, role);
        }
        names.push_back(fmt::format("weight{}", names.size()));
        buffers.push_back(const_cast<char*>(held.emplace_back(ort::holdBytes(tensor)).get()));
        sizes.push_back(tensor->byteSize());
        return io::ExternalEntries{{"location", names.back()},
                                   {"length", std::to_string(sizes.back())}};
      });
  if (encoded.size() > io::kLargestMessage) throw RuntimeRefusal("the model is too large");
  if (!names.empty()) settings.AddExternalInitializersFromFilesInMemory(names, buffers, sizes);
  const std::string bytes = encoded.toString();
  return {ort::environment(), bytes.data(), bytes.size(), settings};
}

Ort::Session load(Model& model, Purpose purpose, const SessionOptions& options) {
  Ort::SessionOptions settings = settingsFor(purpose, options);
  if (purpose == Purpose::Deployment) return loadWithWeightsApart(model, settings);
  const std::string bytes = serializeModel(model);
  return {ort::environment(), bytes.data(), bytes.size(), settings};
}

}  // namespace

bool isLargeWeight(const Tensor& tensor) {
  constexpr uint64_t kLeastBytes = 256U << 10U;
  return tensor.strings() == nullptr && tensor.byteSize() >= kLeastBytes;
}

struct RuntimeSession::State {
  struct Weight {
    TensorPtr tensor;
    ort::HeldBytes bytes;
  };

  State(Ort::Session loaded, SessionOptions given)
      : session(std::move(loaded)),
        options(std::move(given)),
        inputs(session.GetInputNames()),
        outputs(session.GetOutputNames()) {
    // The wrapper's GetOverridableInitializerNames leaks each name.
    Ort::AllocatorWithDefaultOptions allocator;
    for (size_t i = 0; i < session.GetOverridableInitializerCount(); ++i)
      inputs.emplace_back(session.GetOverridableInitializerNameAllocated(i, allocator).get());
  }

  /// Calls `use` with the outputs, which may borrow from the inputs, and the seconds they took.
  template <typename Use>
  auto run(const NamedTensors& feed, Use use) {
    std::vector<ort::HeldBytes> held;
    std::vector<const char*> inputNames;
    std::vector<Ort::Value> values;
    for (const std::string& name : inputs) {
      Ort::Value value = ort::assemble(name, feed, held);
      if (const auto weight = bound.find(name); value == nullptr && weight != bound.end()) {
        value = ort::view(*weight->second.tensor, weight->second.bytes);
      }
      if (value == nullptr) continue;
      inputNames.push_back(name.c_str());
      values.push_back(std::move(value));
    }
    std::vector<const char*> outputNames;
    outputNames.reserve(outputs.size());
    for (const std::string& name : outputs) outputNames.push_back(name.c_str());
    Stopwatch stopwatch;
    const std::vector<Ort::Value> results =
        session.Run(Ort::RunOptions(nullptr), inputNames.data(), values.data(), values.size(),
                    outputNames.data(), outputNames.size());
    return use(results, stopwatch.lap());
  }

  Ort::Session session;
  SessionOptions options;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Weight> bound;
};

RuntimeSession::RuntimeSession(Model& model, Purpose purpose, SessionOptions options)
    : state_(ort::translatingErrors([&] {
        Ort::Session session = load(model, purpose, options);
        return std::make_unique<State>(std::move(session), std::move(options));
      })) {}

RuntimeSession::RuntimeSession(const std::filesystem::path& file, SessionOptions options)
    : state_(ort::translatingErrors([&] {
        const Ort::SessionOptions settings = settingsFor(Purpose::Deployment, options);
        Ort::Session session(ort::environment(), file.c_str(), settings);
        return std::make_unique<State>(std::move(session), std::move(options));
      })) {}

RuntimeSession::~RuntimeSession() = default;

void RuntimeSession::bind(const std::string& input, const TensorPtr& tensor) {
  state_->bound[input] = {tensor, ort::holdBytes(tensor)};
}

NamedTensors RuntimeSession::run(const NamedTensors& feed, uint64_t mostBytes) {
  ort::limitAllocations(mostBytes);
  const absl::Cleanup lift = [] { ort::limitAllocations(UINT64_MAX); };
  const auto copy = [&](const std::vector<Ort::Value>& outputs, double /*seconds*/) {
    NamedTensors results;
    for (size_t i = 0; i < outputs.size(); ++i) {
      for (const auto& [name, tensor] : ort::flatten(state_->outputs[i], outputs[i])) {
        results[name] = state_->options.digest ? state_->options.digest(tensor) : tensor;
      }
    }
    return results;
  };
  return ort::translatingErrors([&] { return state_->run(feed, copy); });
}

double RuntimeSession::time(const NamedTensors& feed) {
  return ort::translatingErrors(
      [&] { return state_->run(feed, [](const auto& /*outputs*/, double took) { return took; }); });
}

void RuntimeSession::writeProfile() {
  ort::translatingErrors(
      [&] { state_->session.EndProfilingAllocated(Ort::AllocatorWithDefaultOptions()); });
}

void writePrepackedModel(Model& model, const std::filesystem::path& target,
                         const std::string& dataName) {
  ort::translatingErrors([&] {
    // As deployed, because fusion decides which kernel packs a weight.
    Ort::SessionOptions settings = settingsFor(Purpose::Deployment, {});
    settings.SetOptimizedModelFilePath(target.c_str())
        .AddConfigEntry("session.optimized_model_external_initializers_file_name", dataName.c_str())
        .AddConfigEntry("session.optimized_model_external_initializers_min_size_in_bytes", "1024")
        .AddConfigEntry("session.save_external_prepacked_constant_initializers", "1");
    loadWithWeightsApart(model, settings);
  });
}

}  // namespace onnxopt
