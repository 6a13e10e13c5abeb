#pragma once

#include <memory>

#include "ir/io/samples/samples.h"

namespace onnxopt {

class RuntimeSession;

/// A whole model loaded in ONNX Runtime, which is told to rewrite nothing.
class ReferenceSession {
 public:
  /// Takes a snapshot of `model`. Throws Error if data is missing or the runtime refuses it.
  explicit ReferenceSession(Model& model);
  ReferenceSession(const ReferenceSession&) = delete;
  ReferenceSession& operator=(const ReferenceSession&) = delete;
  ~ReferenceSession();

  /// Entries of `feed` that the model has no input for are ignored. An output that is a sequence or
  /// a map is flattened into tensors named "name[0]", "name[0].keys" and so on. Throws Error.
  NamedTensors run(const NamedTensors& feed);

 private:
  std::unique_ptr<RuntimeSession> runtime_;
};

}  // namespace onnxopt
