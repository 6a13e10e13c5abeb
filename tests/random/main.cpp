// onnxopt_random FIRST COUNT: tries one valid random model per seed, prints each fault shrunk to a
// small text model, and ends with how often each rule fired. Run it from the project's root.

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "ir/io/load.h"
#include "ir/io/text/text.h"
#include "ir/support/process.h"
#include "passes/pipeline/registry.h"
#include "tests/random/generator.h"
#include "tests/random/producer_styles.h"
#include "tests/random/trial.h"

namespace onnxopt::testing {
namespace {

constexpr unsigned kSecondsToFilter = 10;
constexpr unsigned kSecondsToJudge = 120;
constexpr size_t kMostRules = 512;

/// Shared with the worker process, as ONNX Runtime and libonnx crash on some invalid models.
struct Progress {
  enum class Phase : uint8_t { Filtering, Optimizing, Shrinking };
  uint64_t seed = 0;
  uint64_t attempt = 0;
  Phase phase = Phase::Filtering;
  /// Set after a crash, to learn whether the original crashes too.
  bool isolated = false;
  uint64_t faults = 0;
  std::array<uint64_t, kMostRules> firings{};

  void nextSeed() {
    ++seed;
    attempt = 0;
    isolated = false;
  }
};

class Campaign {
 public:
  Campaign(Progress& progress, uint64_t end) : progress_(progress), end_(end) {
    for (const CatalogueEntry& pass : passCatalogue()) {
      for (const CatalogueEntry& rule : pass.rules)
        ruleIndices_.emplace(rule.name, ruleIndices_.size());
    }
  }

  void supervise() {
    while (progress_.seed < end_) {
      std::fflush(stdout);
      const pid_t worker = forkProcess(Lifetime::EndsWithParent, [&] { return work(); });
      if (worker < 0) throw std::runtime_error("cannot start a process");
      if (awaitProcess(worker) == 0) break;
      if (progress_.phase == Progress::Phase::Filtering) {
        ++progress_.attempt;
        continue;
      }
      if (progress_.phase == Progress::Phase::Optimizing &&
          !std::exchange(progress_.isolated, true))
        continue;
      if (progress_.phase == Progress::Phase::Optimizing) ++progress_.faults;
      fmt::print("# seed {}: crashed or hung {}\n{}\n", progress_.seed,
                 progress_.phase == Progress::Phase::Optimizing ? "after the original ran"
                                                                : "while shrinking a fault",
                 toText(*parseModel(candidate())));
      progress_.nextSeed();
    }
  }

  void printFirings() const {
    for (const auto& [rule, index] : ruleIndices_)
      fmt::print("{:8} {}\n", progress_.firings.at(index), rule);
  }

 private:
  std::string candidate() const {
    Random random((progress_.seed << 16U) + progress_.attempt);
    const std::string model = serializeBare(*generator_.generate(random));
    return inRandomStyle(model, random);
  }

  int work() {
    while (progress_.seed < end_) {
      ::alarm(kSecondsToFilter);
      progress_.phase = Progress::Phase::Filtering;
      const std::string model = candidate();
      const auto outcome = runTrial(model, progress_.seed, progress_.isolated, [&] {
        ::alarm(kSecondsToJudge);
        progress_.phase = Progress::Phase::Optimizing;
      });
      if (!outcome) {
        ++progress_.attempt;
        continue;
      }
      for (const PassRecord& pass : outcome->report.passes) {
        for (const auto& [rule, count] : pass.rules)
          progress_.firings.at(ruleIndices_.at(rule)) += count;
      }
      if (!outcome->fault.empty()) reportFault(model);
      progress_.nextSeed();
    }
    return 0;
  }

  void reportFault(const std::string& model) {
    ++progress_.faults;
    progress_.phase = Progress::Phase::Shrinking;
    const std::string small = shrink(model, progress_.seed);
    const TrialResult outcome = runTrial(small, progress_.seed).value();
    std::string rules;
    for (const PassRecord& pass : outcome.report.passes) {
      for (const auto& [rule, count] : pass.rules) rules += " " + rule;
    }
    fmt::print("# seed {}, after{}\n{}\n{}\n", progress_.seed, rules, toText(*parseModel(small)),
               outcome.fault);
    std::fflush(stdout);
  }

  Progress& progress_;
  uint64_t end_;
  Generator generator_;
  std::map<std::string, size_t> ruleIndices_;
};

int run(uint64_t first, uint64_t count) {
  void* memory =
      ::mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::runtime_error("cannot map shared memory");
  Progress& progress = *new (memory) Progress{.seed = first};
  Campaign campaign(progress, first + count);
  campaign.supervise();
  campaign.printFirings();
  fmt::print("{} models, {} faults\n", progress.seed - first, progress.faults);
  return progress.faults == 0 ? 0 : 1;
}

}  // namespace
}  // namespace onnxopt::testing

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: onnxopt_random FIRST_SEED COUNT");
  return onnxopt::testing::run(std::stoull(argv[1]), std::stoull(argv[2]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
