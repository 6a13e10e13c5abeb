#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "ir/io/samples/samples.h"
#include "passes/runtime/refusal.h"

namespace onnxopt {

struct SessionOptions {
  /// 0 for all cores.
  unsigned threads = 0;
  /// If not empty, the runtime records each node's time; see RuntimeSession::writeProfile.
  std::filesystem::path profileFolder = {};
  /// Optional. Gives what to return in place of each output, so that not all are copied at once.
  std::function<TensorPtr(const TensorPtr&)> digest = {};
};

/// Whether it is better handed to the runtime where it lies than inside a serialized model.
bool isLargeWeight(const Tensor& tensor);

/// A model loaded in ONNX Runtime, in this process. Its library is loaded on first need.
/// All methods throw RuntimeRefusal.
class RuntimeSession {
 public:
  enum class Purpose : uint8_t {
    /// One thread, so that results do not depend on the machine, and no memory kept between runs.
    Folding,
    /// The runtime rewrites nothing.
    Inference,
    /// As users run it, with all the runtime's optimizations on.
    Deployment,
  };

  /// `model` must be sorted. Only for Deployment may it have more than 2 GiB of weights.
  RuntimeSession(Model& model, Purpose purpose, SessionOptions options = {});
  /// For Deployment, with the runtime reading the file itself.
  RuntimeSession(const std::filesystem::path& file, SessionOptions options);
  RuntimeSession(const RuntimeSession&) = delete;
  RuntimeSession& operator=(const RuntimeSession&) = delete;
  ~RuntimeSession();

  /// Feeds `tensor`, which holds no strings, to every run that does not feed `input` itself.
  void bind(const std::string& input, const TensorPtr& tensor);

  /// Entries of `feed` that the model has no input for are ignored. A sequence or a map, in or out,
  /// is given as tensors named "name[0]", "name[0].keys" and so on. When folding, an allocation
  /// beyond `mostBytes` fails the run.
  NamedTensors run(const NamedTensors& feed, uint64_t mostBytes = UINT64_MAX);
  /// The seconds that a run takes, without converting its inputs and outputs.
  double time(const NamedTensors& feed);
  /// Leaves one file in SessionOptions::profileFolder, in Chrome's trace format.
  void writeProfile();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Has the runtime load `model` and write it as `target`. Large weights, each followed by the
/// copies that kernels packed, go to `dataName` beside it. Throws RuntimeRefusal.
void writePrepackedModel(Model& model, const std::filesystem::path& target,
                         const std::string& dataName);

}  // namespace onnxopt
