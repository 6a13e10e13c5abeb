#include "passes/early_exit/ramps.h"

#include <algorithm>
#include <map>

#include "ir/ops/operands.h"
#include "passes/early_exit/data_flow.h"

namespace onnxopt::early_exit {
namespace {

using Outputs = std::vector<size_t>;

/// Several heads on the last layer cost about the same each, and are not ramps.
constexpr double kDearestFirstRamp = 0.75;

/// The largest group of outputs that hold scores for the same number of classes.
Outputs classifierOutputs(const DataFlow& flow) {
  std::map<std::pair<DType, int64_t>, Outputs> groups;
  for (size_t i = 0; i < flow.graph().outputCount(); ++i) {
    const Value* output = flow.graph().output(i);
    const int64_t classes = dimensionOf(output, 1).constant().value_or(0);
    if (isFloat(output->dtype()) && output->rank() == 2 && classes > 1 && flow.isLearned(output)) {
      groups[{output->dtype(), classes}].push_back(i);
    }
  }
  Outputs largest;
  for (const auto& [kind, group] : groups) {
    if (group.size() > largest.size()) largest = group;
  }
  return largest;
}

bool leavesTrunkEarly(const DataFlow& flow, Value* first, Value* last) {
  const std::vector<double> both = flow.cumulativeFlops(Values{first, last});
  const double lastAlone = flow.cumulativeFlops(Values{last}).front();
  return both[0] <= kDearestFirstRamp * lastAlone && both[1] < both[0] + lastAlone;
}

}  // namespace

std::vector<std::string> likelyExitRamps(const Model& model) {
  Graph& graph = model.graph();
  if (graph.outputCount() < 2) return {};
  const DataFlow flow(graph);
  Outputs ramps = classifierOutputs(flow);
  std::ranges::stable_sort(ramps, {}, [&](size_t i) { return flow.depthOf(graph.output(i)); });
  if (ramps.size() < 2) return {};
  if (!leavesTrunkEarly(flow, graph.output(ramps.front()), graph.output(ramps.back()))) return {};
  std::vector<std::string> names;
  for (const size_t index : ramps) names.push_back(graph.outputInfo(index).name);
  return names;
}

}  // namespace onnxopt::early_exit
