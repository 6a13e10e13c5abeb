#include "passes/measure/timing.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "ir/support/stopwatch.h"
#include "ir/support/temporary_folder.h"
#include "ir/tensor/data_file.h"
#include "passes/measure/sample_search.h"
#include "passes/measure/sample_set.h"

namespace onnxopt::measure {
namespace {

double quantileOf(std::span<const double> numbers, double share) {
  std::vector<double> sorted(numbers.begin(), numbers.end());
  std::ranges::sort(sorted);
  const double position = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)],
                   position - static_cast<double>(below));
}

double meanLatency(IsolatedSession& session, const SampleSet& samples) {
  double seconds = 0;
  for (size_t i = 0; i < samples.size(); ++i) seconds += session.time(samples.feed(i));
  return seconds / static_cast<double>(samples.size());
}

}  // namespace

void timeRound(std::span<Contender> contenders, size_t round) {
  for (size_t turn = 0; turn < contenders.size(); ++turn) {
    Contender& contender = contenders[(round + turn) % contenders.size()];
    if (!contender.error.empty()) continue;
    try {
      contender.seconds.push_back(meanLatency(*contender.session, *contender.samples));
    } catch (const RuntimeRefusal& refusal) {
      contender.error = refusal.what();
      contender.seconds.clear();
    }
  }
}

void timeInTurns(std::span<Contender> contenders, double seconds, const Runner& runner) {
  constexpr size_t kFewestRounds = 10;
  constexpr size_t kMostRounds = 20'000;
  // The first run allocates, and the second is the first to follow its plan.
  for (size_t round = 0; round < 2; ++round) timeRound(contenders, round);
  for (Contender& contender : contenders) contender.seconds.clear();

  const double budget = seconds * static_cast<double>(contenders.size());
  Stopwatch stopwatch;
  double spent = 0;
  for (size_t round = 0; round < kFewestRounds || (spent < budget && round < kMostRounds);
       ++round) {
    timeRound(contenders, round);
    spent += stopwatch.lap();
    const double done = std::min(
        {static_cast<double>(round + 1) / kFewestRounds, budget > 0 ? spent / budget : 1, 1.0});
    runner.report(fmt::format("round {}", round + 1), static_cast<uint64_t>(100 * done), 100);
  }
}

std::string addGeneratedSample(const Model& sized, IsolatedSession& session, SampleSet& samples) {
  const Sample sample = searchSample(SampleGenerator(sized, /*seed=*/0), 0, session).sample;
  samples.add(sample.feed, sample.description);
  if (sample.sizes.empty()) return {};
  return fmt::format(
      "the sizes of {} are small guesses; give real ones with --input-shape or --set-dim",
      printable(fmt::format("{}", fmt::join(std::views::keys(sample.sizes), ", "))));
}

std::string profileOf(Model& model, const SampleSet& samples, size_t rounds, const Runner& runner) {
  const TemporaryFolder folder;
  const auto session = runner.deploy("profiling " + printable(model.sourcePath.filename().string()),
                                     model, {.session = {.profileFolder = folder.path()}});
  for (size_t i = 0; i < rounds; ++i) meanLatency(*session, samples);
  session->writeProfile();
  const std::filesystem::directory_iterator file(folder.path());
  if (file == end(file)) throw Error("ONNX Runtime wrote no profile");
  return DataFile::open(*file)->contents();
}

double medianOf(std::span<const double> numbers) { return quantileOf(numbers, 0.5); }

double spreadOf(std::span<const double> numbers) {
  return quantileOf(numbers, 0.75) - quantileOf(numbers, 0.25);
}

// A sign test at 95%. Within a round both models meet the same load, so rounds are compared in
// pairs.
bool isWithinNoise(std::span<const double> first, std::span<const double> second) {
  // Two processes with one model differ by this much, through the layout of their memory.
  constexpr double kLeastRatio = 1.02;
  double firstWins = 0;
  double secondWins = 0;
  for (size_t i = 0; i < first.size(); ++i) {
    if (second[i] > first[i] * kLeastRatio) ++firstWins;
    if (first[i] > second[i] * kLeastRatio) ++secondWins;
  }
  const auto rounds = static_cast<double>(first.size());
  return std::max(firstWins, secondWins) <= (rounds / 2) + (0.98 * std::sqrt(rounds));
}

}  // namespace onnxopt::measure
