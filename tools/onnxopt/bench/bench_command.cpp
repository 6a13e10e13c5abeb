#include <fmt/format.h>

#include "ir/io/load.h"
#include "passes/measure/sample_set.h"
#include "passes/measure/timing.h"
#include "tools/onnxopt/bench/bench_output.h"
#include "tools/onnxopt/commands/commands.h"
#include "tools/onnxopt/flags/request.h"
#include "tools/onnxopt/flags/verify_flags.h"
#include "tools/onnxopt/output/terminal.h"

namespace onnxopt::cli {
namespace {

constexpr size_t kProfiledRounds = 7;

class Bench {
 public:
  explicit Bench(const Request& request)
      : request_(request),
        entries_(request.operands.size()),
        bar_(/*wanted=*/true),
        runner_{.threads = request.options.passes.threads,
                .runtime = request.options.passes.measure.runtime,
                .progress = bar_.listener()} {
    for (const std::filesystem::path& path : request.operands) result_.models.push_back({path});
  }

  BenchResult run() {
    forEachModel([&](Entry& entry, Timings& timings) { prepare(entry, timings); });
    time();
    for (Entry& entry : entries_) entry.session.reset();
    if (!request_.profile) return result_;
    // In a session of its own, because recording slows every node.
    forEachModel([&](Entry& entry, Timings& timings) {
      addCosts(measure::profileOf(*entry.model, entry.samples, kProfiledRounds, runner_),
               kProfiledRounds, entry.samples.size(), timings);
    });
    return result_;
  }

 private:
  struct Entry {
    std::unique_ptr<Model> model;
    std::unique_ptr<IsolatedSession> session;
    measure::SampleSet samples;
  };

  /// A model for which `action` fails takes no further part.
  template <typename Action>
  void forEachModel(Action action) {
    for (size_t i = 0; i < entries_.size(); ++i) {
      Timings& timings = result_.models[i];
      if (!timings.error.empty()) continue;
      try {
        action(entries_[i], timings);
      } catch (const UsageError&) {
        throw;
      } catch (const Error& error) {
        timings = {.path = timings.path, .error = error.what()};
        entries_[i].session.reset();
      }
    }
  }

  void prepare(Entry& entry, Timings& timings) {
    entry.model = loadModel(timings.path);
    const auto sized = generated_.empty() ? sizedForSamples(*entry.model, request_) : nullptr;
    entry.session =
        runner_.deploy("loading " + printable(timings.path.filename().string()), *entry.model);
    timings.loadSeconds = entry.session->loadSeconds();
    const std::vector<std::filesystem::path>& files = request_.options.passes.sampleFiles;
    if (files.empty() && generated_.empty()) generate(*sized, *entry.session);
    entry.samples = files.empty() ? generated_ : measure::SampleSet(files, *entry.model);
    result_.samples.clear();
    for (size_t i = 0; i < entry.samples.size(); ++i)
      result_.samples.push_back(entry.samples.description(i));
  }

  void generate(const Model& sized, IsolatedSession& session) {
    const std::string warning = measure::addGeneratedSample(sized, session, generated_);
    if (warning.empty()) return;
    bar_.clear();
    printWarning(warning);
  }

  void time() {
    std::vector<measure::Contender> contenders;
    forEachModel([&](Entry& entry, Timings&) {
      contenders.push_back({entry.session.get(), &entry.samples});
    });
    measure::timeInTurns(contenders, request_.benchSeconds, runner_);
    auto contender = contenders.begin();
    forEachModel([&](Entry&, Timings& timings) {
      timings.seconds = contender->seconds;
      timings.error = (contender++)->error;
    });
  }

  const Request& request_;
  std::vector<Entry> entries_;
  BenchResult result_;
  measure::SampleSet generated_;
  ProgressBar bar_;
  measure::Runner runner_;
};

}  // namespace

int runBench(const Request& request) {
  const BenchResult result = Bench(request).run();
  print(request.json ? toJson(result) : toText(result));
  int status = kDone;
  for (const Timings& model : result.models) {
    if (model.error.empty()) continue;
    // A file that does not load is named in its message already.
    const std::string path = printable(model.path.string());
    const bool isNamed = model.error.find(path) != std::string::npos;
    printError(isNamed ? model.error : fmt::format("{}: {}", path, model.error));
    status = kFailed;
  }
  return status;
}

}  // namespace onnxopt::cli
