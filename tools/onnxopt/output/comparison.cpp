#include "tools/onnxopt/output/comparison.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/ops/flops.h"
#include "tools/onnxopt/output/summary.h"
#include "tools/onnxopt/output/table.h"

namespace onnxopt::cli {
namespace {

Table totalsOf(const ModelDescription& a, const ModelDescription& b) {
  Table table{{"", "A", "B", "Change"}, "lrrr"};
  table.rows = {
      countRow("Nodes", totalOf(a.operators), totalOf(b.operators)),
      countRow("Parameters", a.parameters, b.parameters),
      sizeRow(a.bytes, b.bytes),
      {flopsLabel(), formatMagnitude(a.flops), formatMagnitude(b.flops),
       formatChange(a.flops, b.flops)},
      {"IR version", fmt::to_string(a.irVersion), fmt::to_string(b.irVersion)},
  };
  std::map<std::string, Row> opsets;
  for (const auto& [side, model] : {std::pair(1, &a), std::pair(2, &b)}) {
    for (const auto& [domain, version] : model->opsets) {
      opsets.try_emplace(domain, Row{"Opset " + domain, "-", "-"}).first->second[side] =
          fmt::to_string(version);
    }
  }
  for (const auto& [domain, row] : opsets) table.rows.push_back(row);
  return table;
}

/// Those of `a` in their order, then those that only `b` has.
Table portsOf(const std::string& title, const std::vector<Port>& a, const std::vector<Port>& b) {
  const auto cellOf = [](const Port& port) {
    return port.type + (port.hasDefault ? " (optional)" : "");
  };
  Table table{{title, "A", "B", "Change"}, "llll"};
  std::map<std::string, size_t> rowOf;
  for (const Port& port : a) {
    if (rowOf.emplace(port.name, table.rows.size()).second) {
      table.rows.push_back({port.name, cellOf(port), "-", "removed"});
    }
  }
  size_t latest = 0;
  for (const Port& port : b) {
    const auto found = rowOf.find(port.name);
    if (found == rowOf.end()) {
      table.rows.push_back({port.name, "-", cellOf(port), "added"});
      continue;
    }
    Row& row = table.rows[found->second];
    row[2] = cellOf(port);
    row[3] = found->second < latest ? "moved" : "";
    if (row[1] != row[2]) row[3] = "changed";
    latest = std::max(latest, found->second);
  }
  return table;
}

std::vector<Table> tablesOf(const ModelDescription& a, const ModelDescription& b) {
  return {
      {{"Model", "File"}, "ll", {{"A", a.path.string()}, {"B", b.path.string()}}},
      totalsOf(a, b),
      portsOf("Input", a.inputs, b.inputs),
      portsOf("Output", a.outputs, b.outputs),
      {{"Operator", "A", "B", "Change"}, "lrrr", operatorRows(a.operators, b.operators, false)},
  };
}

}  // namespace

std::string comparisonAsText(const ModelDescription& a, const ModelDescription& b) {
  return toText(tablesOf(a, b));
}

std::string comparisonAsMarkdown(const ModelDescription& a, const ModelDescription& b) {
  return toMarkdown(tablesOf(a, b));
}

std::string flopsLabel() {
  return fmt::format("FLOPs with dynamic sizes at {}", kAssumedDimension);
}

}  // namespace onnxopt::cli
