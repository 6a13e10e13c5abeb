#include "passes/verify/model_pair.h"

#include <utility>

namespace onnxopt::verification {

IsolatedSession ModelPair::load(std::string_view task, Model& model, IsolationOptions how) const {
  if (options.progress) options.progress(task);
  how.library = options.runtime;
  how.timeoutSeconds = options.timeoutSeconds;
  how.session.threads = options.threads;
  return IsolatedSession(model, std::move(how));
}

Outcome ModelPair::reconciled(const NamedTensors& feed, NamedTensors expected, NamedTensors actual,
                              std::vector<std::string>* notes) const {
  std::vector<std::string> unheard;
  for (const auto& change : changes) {
    change->reconcile(feed, expected, actual, notes != nullptr ? *notes : unheard);
  }
  return {std::move(expected), std::move(actual)};
}

}  // namespace onnxopt::verification
