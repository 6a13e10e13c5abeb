#include <absl/cleanup/cleanup.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "ir/io/load.h"
#include "ir/io/text/parser.h"
#include "ir/support/stopwatch.h"
#include "passes/runtime/reference_session.h"
#include "passes/surgery/fixed_inputs.h"
#include "passes/verify/sample_search.h"
#include "tools/onnxopt/bench/bench_output.h"
#include "tools/onnxopt/commands/commands.h"
#include "tools/onnxopt/flags/request.h"
#include "tools/onnxopt/output/terminal.h"

namespace onnxopt::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kFewestRounds = 10;
constexpr size_t kMostRounds = 20'000;
constexpr size_t kProfiledRounds = 7;

/// Times models in turns, so that a change in the machine's load meets all alike.
class Bench {
 public:
  explicit Bench(const Request& request)
      : request_(request), entries_(request.operands.size()), bar_(/*wanted=*/true) {
    for (const fs::path& path : request.operands) result_.models.push_back({path});
  }

  BenchResult run() {
    forEachModel([&](Entry& entry, Timings& timings) { prepare(entry, timings); });
    measure();
    for (Entry& entry : entries_) entry.session.reset();
    if (request_.profile) forEachModel([&](Entry& entry, Timings& each) { profile(entry, each); });
    return result_;
  }

 private:
  struct Entry {
    std::unique_ptr<Model> model;
    std::unique_ptr<IsolatedSession> session;
    std::vector<NamedTensors> feeds;
  };

  /// Starts at `first`. A model for which `action` fails takes no further part.
  template <typename Action>
  void forEachModel(Action action, size_t first = 0) {
    for (size_t turn = 0; turn < entries_.size(); ++turn) {
      const size_t i = (first + turn) % entries_.size();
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

  std::unique_ptr<IsolatedSession> load(Model& model, const fs::path& profileFolder = {}) const {
    const IsolationOptions options{
        .asDeployed = true,
        .library = request_.options.comparison.runtime,
        .session = {.threads = request_.options.passes.threads, .profileFolder = profileFolder}};
    if (io::isTextPath(model.sourcePath)) return std::make_unique<IsolatedSession>(model, options);
    return std::make_unique<IsolatedSession>(model.sourcePath, options);
  }

  void prepare(Entry& entry, Timings& timings) {
    bar_.update(0, 1, "loading " + printable(timings.path.filename().string()));
    entry.model = loadModel(timings.path);
    requireWeights(*entry.model);
    entry.session = load(*entry.model);
    timings.loadSeconds = entry.session->loadSeconds();
    const std::vector<fs::path>& files = request_.options.passes.sampleFiles;
    if (files.empty()) {
      if (result_.samples.empty()) generate(timings.path, *entry.session);
      entry.feeds = {generated_};
    } else {
      result_.samples.clear();
      for (const fs::path& file : files) entry.feeds.push_back(readSample(file, *entry.model));
    }
    // The first run allocates, and the second is the first to follow its plan.
    for (int i = 0; i < 2; ++i) timeOnce(*entry.session, entry.feeds);
  }

  NamedTensors readSample(const fs::path& file, const Model& model) {
    result_.samples.push_back(printable(file.string()));
    NamedTensors feed = loadSample(file, model);
    try {
      checkSample(feed, model);
    } catch (const Error& error) {
      throw Error(fmt::format("{}: {}", result_.samples.back(), error.what()));
    }
    return feed;
  }

  void generate(const fs::path& path, IsolatedSession& session) {
    const auto fixed = loadModel(path);
    std::vector<std::string> unheard;
    surgery::fixInputs(*fixed, request_.options.edits, unheard);
    const verification::SampleGenerator generator(*fixed, /*seed=*/0);
    const verification::Sample sample = searchSample(generator, 0, session).sample;
    generated_ = sample.feed;
    result_.samples = {sample.description};
    if (sample.sizes.empty()) return;
    bar_.clear();
    printWarning(fmt::format(
        "the sizes of {} are small guesses; give real ones with --input-shape or --set-dim",
        printable(fmt::format("{}", fmt::join(namesIn(sample.sizes), ", ")))));
  }

  static std::vector<std::string> namesIn(const verification::DimensionSizes& sizes) {
    std::vector<std::string> names;
    for (const auto& [name, size] : sizes) names.push_back(name);
    return names;
  }

  /// The mean over the samples.
  static double timeOnce(IsolatedSession& session, const std::vector<NamedTensors>& feeds) {
    double seconds = 0;
    for (const NamedTensors& feed : feeds) seconds += session.time(feed);
    return seconds / static_cast<double>(feeds.size());
  }

  void measure() {
    const double budget = request_.benchSeconds * static_cast<double>(entries_.size());
    Stopwatch stopwatch;
    double spent = 0;
    for (size_t round = 0; round < kFewestRounds || (spent < budget && round < kMostRounds);
         ++round) {
      const auto takeTurn = [](Entry& entry, Timings& timings) {
        timings.seconds.push_back(timeOnce(*entry.session, entry.feeds));
      };
      forEachModel(takeTurn, round);
      spent += stopwatch.lap();
      const double done = std::min(static_cast<double>(round + 1) / kFewestRounds, spent / budget);
      bar_.update(static_cast<uint64_t>(100 * std::min(done, 1.0)), 100,
                  fmt::format("round {}", round + 1));
    }
  }

  /// In a session of its own, because recording slows every node.
  void profile(Entry& entry, Timings& timings) {
    bar_.update(1, 1, "profiling " + printable(timings.path.filename().string()));
    std::string folder = fs::temp_directory_path() / "onnxopt-XXXXXX";
    if (::mkdtemp(folder.data()) == nullptr) {
      throw Error(fmt::format("cannot create {}: {}", printable(folder),
                              std::generic_category().message(errno)));
    }
    const absl::Cleanup removal = [&] {
      std::error_code ignored;
      fs::remove_all(folder, ignored);
    };
    const auto session = load(*entry.model, folder);
    for (size_t i = 0; i < kProfiledRounds; ++i) timeOnce(*session, entry.feeds);
    session->writeProfile();
    for (const fs::path& file : fs::directory_iterator(folder)) {
      addCosts(file, kProfiledRounds, entry.feeds.size(), timings);
    }
  }

  const Request& request_;
  std::vector<Entry> entries_;
  BenchResult result_;
  NamedTensors generated_;
  ProgressBar bar_;
};

}  // namespace

int runBench(const Request& request) {
  const surgery::InterfaceEdits& edits = request.options.edits;
  if (!request.options.passes.sampleFiles.empty() &&
      !(edits.inputShapes.empty() && edits.dimensions.empty())) {
    throw UsageError("--inputs has its own shapes; leave out --input-shape and --set-dim");
  }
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
