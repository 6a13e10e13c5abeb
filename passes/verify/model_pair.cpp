#include "passes/verify/model_pair.h"

#include <utility>

namespace onnxopt::verification {

NamedTensors ModelPair::runCandidate(IsolatedSession& session, NamedTensors feed) const {
  return options.ports.withOriginalNames(session.run(options.ports.toNewInputs(std::move(feed))));
}

Outcome ModelPair::reconciled(const NamedTensors& feed, NamedTensors expected, NamedTensors actual,
                              std::vector<std::string>* notes) const {
  std::vector<std::string> ignoredNotes;
  for (const auto& change : changes) {
    change->reconcile(feed, expected, actual, notes != nullptr ? *notes : ignoredNotes);
  }
  options.ports.restoreTypes(expected, actual);
  return {store.keep(std::move(expected)), store.keep(std::move(actual))};
}

}  // namespace onnxopt::verification
