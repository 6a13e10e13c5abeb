#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ir/io/samples/samples.h"
#include "ir/support/error.h"

// The whole of our contact with ONNX Runtime. Its library is loaded on first need.

namespace onnxopt {

/// The runtime would not load or run a model. The message is its own, made printable.
class RuntimeRefusal : public Error {
 public:
  using Error::Error;
};

/// A serialized model loaded in the runtime, which is told to rewrite nothing.
class RuntimeSession {
 public:
  enum class Purpose : uint8_t {
    /// One thread, so that results do not depend on the machine, and no memory kept between runs.
    Folding,
    Inference,
  };

  /// Throws RuntimeRefusal.
  RuntimeSession(std::string_view model, Purpose purpose);
  RuntimeSession(const RuntimeSession&) = delete;
  RuntimeSession& operator=(const RuntimeSession&) = delete;
  ~RuntimeSession();

  /// Feeds `tensor` to every run that does not feed `input` itself.
  void bind(const std::string& input, const TensorPtr& tensor);

  /// See ReferenceSession::run. When folding, an allocation beyond `mostBytes` fails the run.
  /// Throws RuntimeRefusal.
  NamedTensors run(const NamedTensors& feed, uint64_t mostBytes = UINT64_MAX);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Has the runtime load `source` and write it as `target`. Large weights, each followed by the
/// copies that kernels packed, go to `dataName` beside it. Throws RuntimeRefusal.
void writePrepackedModel(const std::filesystem::path& source, const std::filesystem::path& target,
                         const std::string& dataName);

}  // namespace onnxopt
