#include "tools/onnxopt/bench/bench_output.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "passes/measure/timing.h"
#include "tools/onnxopt/output/json_values.h"
#include "tools/onnxopt/output/table.h"

namespace onnxopt::cli {
namespace {

using measure::isWithinNoise;
using measure::medianOf;
using measure::spreadOf;

constexpr size_t kMostCostsShown = 12;

std::string formatSeconds(double seconds) {
  if (seconds >= 1) return fmt::format("{:.2f} s", seconds);
  return seconds >= 1e-3 ? fmt::format("{:.2f} ms", seconds * 1e3)
                         : fmt::format("{:.1f} us", seconds * 1e6);
}

bool isComparable(const Timings& first, const Timings& model) {
  return first.error.empty() && model.error.empty();
}

double speedupOf(const Timings& first, const Timings& model) {
  return medianOf(first.seconds) / medianOf(model.seconds);
}

std::vector<Cost> costliest(std::vector<Cost> costs) {
  costs.resize(std::min(costs.size(), kMostCostsShown));
  return costs;
}

Table latenciesOf(const std::vector<Timings>& models) {
  Table table{{"Model", "Load", "Median", "Spread", "Runs", "Speed", ""}, "lrrrrrl"};
  const Timings& first = models.front();
  for (const Timings& model : models) {
    if (!model.error.empty()) continue;
    Row& row = table.rows.emplace_back(Row{model.path.string(), formatSeconds(model.loadSeconds),
                                           formatSeconds(medianOf(model.seconds)),
                                           formatSeconds(spreadOf(model.seconds)),
                                           formatCount(model.seconds.size())});
    if (!isComparable(first, model)) continue;
    row.push_back(fmt::format("{:.2f}x", speedupOf(first, model)));
    if (&model != &first && isWithinNoise(first.seconds, model.seconds)) {
      row.emplace_back("within the noise");
    }
  }
  return table;
}

void addProfile(const Timings& model, std::vector<Table>& tables) {
  constexpr double kBarWidth = 30;
  double total = 0;
  for (const Cost& cost : model.operators) total += cost.seconds;
  if (total == 0) return;
  const auto shareOf = [&](const Cost& cost) {
    return fmt::format("{:.1f}%", 100 * cost.seconds / total);
  };
  Table operators{{"Operators of " + model.path.string(), "Nodes", "Time", "Share", ""}, "lrrrl"};
  for (const Cost& cost : costliest(model.operators)) {
    operators.rows.push_back({cost.name, formatCount(cost.nodes), formatSeconds(cost.seconds),
                              shareOf(cost),
                              std::string(std::lround(kBarWidth * cost.seconds / total), '#')});
  }
  Table nodes{{"Costliest nodes", "Operator", "Time", "Share"}, "llrr"};
  for (const Cost& cost : costliest(model.nodes)) {
    nodes.rows.push_back({cost.name, cost.op, formatSeconds(cost.seconds), shareOf(cost)});
  }
  tables.insert(tables.end(), {operators, nodes});
}

Json jsonOf(const Timings& first, const Timings& model) {
  const auto operatorJson = [](const Cost& cost) -> Json {
    return {{"name", cost.name}, {"seconds", cost.seconds}, {"nodes", cost.nodes}};
  };
  const auto nodeJson = [](const Cost& cost) -> Json {
    return {{"name", cost.name}, {"operator", cost.op}, {"seconds", cost.seconds}};
  };
  const bool ran = model.error.empty();
  const bool compares = isComparable(first, model);
  return {{"path", model.path.string()},
          {"error", textOrNull(model.error)},
          {"load_seconds", ran ? Json(model.loadSeconds) : Json()},
          {"seconds", ran ? Json(medianOf(model.seconds)) : Json()},
          {"spread_seconds", ran ? Json(spreadOf(model.seconds)) : Json()},
          {"runs", model.seconds.size()},
          {"speedup", compares ? Json(speedupOf(first, model)) : Json()},
          {"within_noise", compares && isWithinNoise(first.seconds, model.seconds)},
          {"operators", arrayOf(model.operators, operatorJson)},
          {"nodes", arrayOf(costliest(model.nodes), nodeJson)}};
}

}  // namespace

std::string toText(const BenchResult& result) {
  Table samples{{"Samples"}, "l"};
  for (const std::string& sample : result.samples) samples.rows.push_back({sample});
  std::vector<Table> tables = {samples, latenciesOf(result.models)};
  for (const Timings& model : result.models) addProfile(model, tables);
  return toText(tables);
}

std::string toJson(const BenchResult& result) {
  const auto model = [&](const Timings& each) { return jsonOf(result.models.front(), each); };
  return jsonDocument({{"samples", result.samples}, {"models", arrayOf(result.models, model)}});
}

}  // namespace onnxopt::cli
