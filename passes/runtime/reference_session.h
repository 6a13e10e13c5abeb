#pragma once

#include <memory>

#include "ir/io/samples/samples.h"
#include "passes/runtime/runtime_session.h"

namespace onnxopt {

/// Throws Error, which names the data file, if a weight that something reads is missing.
void requireWeights(const Model& model);

/// Loads a sorted model with seeds for its random operators, and edits it in doing so.
/// Throws Error if data is missing or the runtime refuses it.
std::unique_ptr<RuntimeSession> loadRepeatably(Model& scratch, RuntimeSession::Purpose purpose,
                                               const SessionOptions& options);

/// A whole model loaded in ONNX Runtime, which is told to rewrite nothing.
class ReferenceSession {
 public:
  /// Takes a snapshot of `model`. Throws Error if data is missing or the runtime refuses it.
  explicit ReferenceSession(Model& model);
  ReferenceSession(const ReferenceSession&) = delete;
  ReferenceSession& operator=(const ReferenceSession&) = delete;
  ~ReferenceSession();

  /// Entries of `feed` that the model has no input for are ignored. A sequence or a map, in or
  /// out, is spelled as tensors named "name[0]", "name[0].keys" and so on. Throws Error.
  NamedTensors run(const NamedTensors& feed);

 private:
  std::unique_ptr<RuntimeSession> runtime_;
};

}  // namespace onnxopt
