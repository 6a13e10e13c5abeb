#include "passes/verify/interfaces.h"

#include <fmt/format.h>

#include <set>
#include <string_view>

#include "ir/support/error.h"

namespace onnxopt::verification {
namespace {

void requireSameNames(std::string_view kind, const std::vector<std::string>& expected,
                      const std::vector<std::string>& actual) {
  if (expected == actual) return;
  const auto requireWithin = [&](const auto& names, const auto& others, std::string_view model) {
    const std::set<std::string_view> known(others.begin(), others.end());
    for (const std::string& name : names) {
      if (known.contains(name)) continue;
      throw Error(fmt::format("only the {} model has the {} {}", model, kind, quote(name)));
    }
  };
  requireWithin(expected, actual, "original");
  requireWithin(actual, expected, "new");
  throw Error(fmt::format("the models list their {}s in different orders", kind));
}

}  // namespace

std::vector<std::string> outputNamesOf(const Graph& graph) {
  std::vector<std::string> names(graph.outputCount());
  for (size_t i = 0; i < names.size(); ++i) names[i] = graph.outputInfo(i).name;
  return names;
}

void requireSameInputs(const Graph& reference, const Graph& candidate) {
  std::vector<std::string> expected;
  for (const Value* input : reference.inputs()) expected.push_back(input->name);
  const std::set<std::string_view> originals(expected.begin(), expected.end());
  std::vector<std::string> actual;
  for (const Value* input : candidate.inputs()) {
    if (input->defaultValue() == nullptr || originals.contains(input->name)) {
      actual.push_back(input->name);
    }
  }
  requireSameNames("input", expected, actual);
}

void requireSameOutputs(const Graph& reference, const Graph& candidate) {
  requireSameNames("output", outputNamesOf(reference), outputNamesOf(candidate));
}

}  // namespace onnxopt::verification
