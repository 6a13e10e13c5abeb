#include "tools/onnxopt/bench/timings.h"

#include <absl/strings/strip.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "ir/support/error.h"
#include "passes/measure/timing.h"

namespace onnxopt::cli {
namespace {

std::vector<Cost> costliestFirst(const std::map<std::string, Cost>& costs) {
  std::vector<Cost> sorted;
  sorted.reserve(costs.size());
  for (const auto& [name, cost] : costs) sorted.push_back(cost);
  std::ranges::stable_sort(sorted, std::greater(), &Cost::seconds);
  return sorted;
}

}  // namespace

void addCosts(const std::string& profile, size_t rounds, size_t samples, Timings& timings) {
  const auto events = nlohmann::json::parse(profile, nullptr, false);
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
    node.seconds = measure::medianOf(secondsByRound.at(label)) / static_cast<double>(samples);
    Cost& total = operators.try_emplace(node.op, Cost{node.op, node.op, 0, 0}).first->second;
    total.seconds += node.seconds;
    ++total.nodes;
  }
  timings.nodes = costliestFirst(nodes);
  timings.operators = costliestFirst(operators);
}

}  // namespace onnxopt::cli
