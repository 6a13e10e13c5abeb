#include "tools/onnxopt/bench/timings.h"

#include <absl/strings/strip.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "ir/support/error.h"

namespace onnxopt::cli {
namespace {

double quantileOf(std::span<const double> numbers, double share) {
  std::vector<double> sorted(numbers.begin(), numbers.end());
  std::ranges::sort(sorted);
  const double position = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)],
                   position - static_cast<double>(below));
}

std::vector<Cost> costliestFirst(const std::map<std::string, Cost>& costs) {
  std::vector<Cost> sorted;
  sorted.reserve(costs.size());
  for (const auto& [name, cost] : costs) sorted.push_back(cost);
  std::ranges::stable_sort(sorted, std::greater(), &Cost::seconds);
  return sorted;
}

}  // namespace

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

void addCosts(const std::filesystem::path& profile, size_t rounds, size_t samples,
              Timings& timings) {
  const auto events = nlohmann::json::parse(std::ifstream(profile), nullptr, false);
  if (!events.is_array()) throw Error("ONNX Runtime wrote a profile that is not JSON");
  std::map<std::string, Cost> nodes;
  std::map<std::string, std::vector<double>> secondsByRound;
  size_t runs = 0;
  for (const nlohmann::json& event : events) {
    const std::string label = event.value("name", "");
    // A run's own event follows those of its nodes.
    if (label == "model_run") ++runs;
    std::string_view name = label;
    if (!absl::ConsumeSuffix(&name, "_kernel_time")) continue;
    const std::string op = event.at("args").value("op_name", "");
    // Their time is that of the nodes inside, which have events of their own.
    if (op == "If" || op == "Loop" || op == "Scan") continue;
    nodes.try_emplace(label, Cost{std::string(name), op});
    secondsByRound.try_emplace(label, rounds).first->second.at(runs / samples) +=
        1e-6 * event.value("dur", 0.0);
  }
  std::map<std::string, Cost> operators;
  for (auto& [label, node] : nodes) {
    node.seconds = medianOf(secondsByRound.at(label)) / static_cast<double>(samples);
    Cost& total = operators.try_emplace(node.op, Cost{node.op, node.op, 0, 0}).first->second;
    total.seconds += node.seconds;
    ++total.nodes;
  }
  timings.nodes = costliestFirst(nodes);
  timings.operators = costliestFirst(operators);
}

}  // namespace onnxopt::cli
