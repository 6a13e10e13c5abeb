#pragma once

#include "ir/clone.h"
#include "ir/structure.h"
#include "passes/runtime/repeatable_loading.h"

namespace onnxopt {

/// A snapshot of a model, loaded in ONNX Runtime in this process, with its optimizations off.
class ReferenceSession {
 public:
  explicit ReferenceSession(Model& model) {
    sortTopologically(model.graph());
    runtime_ = loadRepeatably(*cloneModel(model), RuntimeSession::Purpose::Inference, {});
  }

  NamedTensors run(const NamedTensors& feed) { return runtime_->run(feed); }

 private:
  std::unique_ptr<RuntimeSession> runtime_;
};

}  // namespace onnxopt
