#include "passes/measure/runner.h"

#include <fmt/format.h>

#include <utility>

#include "ir/io/text/parser.h"
#include "passes/measure/sample_set.h"
#include "passes/runtime/repeatable_loading.h"

namespace onnxopt::measure {
namespace {

IsolationOptions withSettings(IsolationOptions how, const Runner& runner) {
  how.library = runner.runtime;
  how.timeoutSeconds = runner.timeoutSeconds;
  how.session.threads = runner.threads;
  return how;
}

NamedTensors runSample(IsolatedSession& session, const SampleSet& samples, size_t index) try {
  return session.run(samples.feed(index));
} catch (const RuntimeTimeout& error) {
  throw RuntimeTimeout(fmt::format("{}: {}", samples.description(index), error.what()));
} catch (const RuntimeRefusal& error) {
  throw RuntimeRefusal(fmt::format("{}: {}", samples.description(index), error.what()));
}

}  // namespace

IsolatedSession Runner::load(std::string_view task, Model& model, IsolationOptions how) const {
  report(task, 0, 0);
  return IsolatedSession(model, withSettings(std::move(how), *this));
}

std::unique_ptr<IsolatedSession> Runner::deploy(std::string_view task, Model& model,
                                                IsolationOptions how) const {
  requireWeights(model);
  report(task, 0, 0);
  how = withSettings(std::move(how), *this);
  how.asDeployed = true;
  if (io::isTextPath(model.sourcePath)) return std::make_unique<IsolatedSession>(model, how);
  return std::make_unique<IsolatedSession>(model.sourcePath, how);
}

void Runner::sweep(std::string_view task, Model& model, const SampleSet& samples,
                   absl::FunctionRef<void(size_t, NamedTensors)> visit,
                   IsolationOptions how) const {
  IsolatedSession session = load(task, model, std::move(how));
  for (size_t i = 0; i < samples.size(); ++i) {
    visit(i, runSample(session, samples, i));
    report(task, i + 1, samples.size());
  }
}

}  // namespace onnxopt::measure
