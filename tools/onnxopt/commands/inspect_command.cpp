#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/support/suggest.h"
#include "tools/onnxopt/commands/commands.h"
#include "tools/onnxopt/commands/loading.h"
#include "tools/onnxopt/flags/request.h"
#include "tools/onnxopt/output/comparison.h"
#include "tools/onnxopt/output/model_json.h"
#include "tools/onnxopt/output/summary.h"
#include "tools/onnxopt/output/table.h"
#include "tools/onnxopt/output/terminal.h"

namespace onnxopt::cli {
namespace {

Table overviewOf(const ModelDescription& model) {
  std::vector<std::string> opsets;
  opsets.reserve(model.opsets.size());
  for (const auto& [domain, version] : model.opsets)
    opsets.push_back(fmt::format("{} {}", domain, version));
  Table table{{"Model", model.path.string()}, "ll"};
  table.rows = {{"IR version", fmt::to_string(model.irVersion)},
                {"Opsets", fmt::format("{}", fmt::join(opsets, ", "))},
                {"Nodes", formatCount(totalOf(model.operators))},
                {"Parameters", formatCount(model.parameters)},
                {"Size", formatBytes(model.bytes)},
                {flopsLabel(), formatMagnitude(model.flops)}};
  if (model.functions > 0) table.rows.push_back({"Local functions", formatCount(model.functions)});
  return table;
}

Table portsOf(const std::string& title, const std::vector<Port>& ports) {
  Table table{{title, "Type"}, "ll"};
  for (const Port& port : ports) {
    table.rows.push_back({port.name, port.type + (port.hasDefault ? " (optional)" : "")});
  }
  return table;
}

Table operatorsOf(const ModelDescription& model) {
  std::vector<std::pair<std::string, uint64_t>> counts(model.operators.begin(),
                                                       model.operators.end());
  std::ranges::stable_sort(counts, std::greater(), [](const auto& entry) { return entry.second; });
  Table table{{"Operator", "Nodes"}, "lr"};
  for (const auto& [name, count] : counts) table.rows.push_back({name, formatCount(count)});
  return table;
}

Table dataFilesOf(const ModelDescription& model) {
  Table table{{"Data file", "In use", "State"}, "lrl"};
  for (const DataFileDescription& file : model.dataFiles) {
    table.rows.push_back({file.location, formatBytes(file.bytes),
                          file.problem.empty() ? "is present" : file.problem});
  }
  return table;
}

Table hintsFor(const ModelDescription& model) {
  Table table{{"Found", "To use it"}, "ll"};
  for (const std::string& marker : model.paddingMarkers) {
    table.rows.push_back({"Padding marker " + quote(marker),
                          "the default passes, with --pad-id N unless the model gives it"});
  }
  if (!model.exitRamps.empty()) {
    table.rows.push_back(
        {fmt::format("{} likely exit ramps", model.exitRamps.size()),
         "--passes=default,early-exit --exit-rule entropy --exit-threshold T --exit-ramps=" +
             pasteable(model.exitRamps)});
  }
  if (const auto count = std::ranges::count_if(model.inputs, &Port::hasDefault); count > 0) {
    table.rows.push_back(
        {fmt::format("Inputs with a default: {}", count), "--freeze-initializers"});
  }
  constexpr uint64_t kWorthStripping = 4096;
  if (model.strippableBytes >= kWorthStripping) {
    table.rows.push_back(
        {formatBytes(model.strippableBytes) + " of doc strings and metadata", "--strip"});
  }
  return table;
}

std::string textOf(const ModelDescription& model) {
  const std::string text =
      toText({overviewOf(model), portsOf("Input", model.inputs), portsOf("Output", model.outputs),
              operatorsOf(model), dataFilesOf(model), hintsFor(model)});
  return fmt::format("{}\n{}\n", text, kTuneHint);
}

Table histogramOf(const TensorStatistics& statistics) {
  constexpr uint64_t kLongestBar = 40;
  uint64_t tallest = 1;
  for (const auto& bin : statistics.histogram) tallest = std::max(tallest, bin.count);
  Table table{{"From", "Elements", ""}, "rrl"};
  for (const auto& [from, count] : statistics.histogram) {
    // Rounding up keeps outliers in sight.
    const std::string bar((count * kLongestBar + tallest - 1) / tallest, '#');
    table.rows.push_back({fmt::format("{:.5g}", from), formatCount(count), bar});
  }
  return table;
}

std::string textOf(const TensorDescription& tensor) {
  const std::string place =
      tensor.location.empty()
          ? "inside the model"
          : fmt::format("in {} at offset {}", quote(tensor.location), tensor.offset);
  Table table{{"Tensor", tensor.name}, "ll"};
  table.rows = {{"Type", tensor.type},
                {"Elements", formatCount(tensor.elements)},
                {"Size", formatBytes(tensor.bytes)},
                {"Stored", place}};
  if (!tensor.statistics) {
    table.rows.push_back(
        {"Values", tensor.missing ? "unknown, as the data is missing" : "not real numbers"});
    return toText({table});
  }
  const TensorStatistics& statistics = *tensor.statistics;
  if (statistics.min && statistics.max) {
    table.rows.push_back({"Min", fmt::format("{:.9g}", *statistics.min)});
    table.rows.push_back({"Max", fmt::format("{:.9g}", *statistics.max)});
  }
  table.rows.push_back({"NaNs", formatCount(statistics.nans)});
  table.rows.push_back({"Infinities", formatCount(statistics.infinities)});
  table.rows.push_back({"Sparsity", fmt::format("{:.1f}% ({} zeros)", 100 * tensor.sparsity(),
                                                formatCount(statistics.zeros))});
  return toText({table, histogramOf(statistics)});
}

std::string textOf(const std::vector<ValueDescription>& values) {
  std::vector<std::string> texts;
  texts.reserve(values.size());
  for (const auto& [name, type, contents] : values)
    texts.push_back(type.empty() ? "_" : fmt::format("{}: {}{}", name, type, contents));
  return fmt::to_string(fmt::join(texts, ", "));
}

std::string textOf(const NodeDescription& node, bool marksCentre) {
  std::string attributes;
  for (const auto& [name, value] : node.attributes)
    attributes += fmt::format("{}{} = {}", attributes.empty() ? "<" : ", ", name, value);
  if (!attributes.empty()) attributes += ">";
  const size_t indent = (2 * node.depth) + (marksCentre && !node.isCentre ? 2 : 0);
  return printable(fmt::format("{}{:{}}{} = {}{}({}){}{}", node.isCentre ? "> " : "", "", indent,
                               textOf(node.outputs), node.op, attributes, textOf(node.inputs),
                               node.name.empty() ? "" : "  # ", node.name)) +
         "\n";
}

void printNodes(Model& model, const Request& request) {
  NodeListWriter json;
  const auto show = [&](const NodeDescription& node) {
    request.json ? json.add(node) : print(textOf(node, request.around.has_value()));
  };
  size_t omitted = 0;
  if (request.around) {
    omitted = describeNodesAround(model, *request.around, show);
  } else {
    describeNodes(model, show);
  }
  if (request.json) return json.finish(omitted);
  if (omitted > 0) print(fmt::format("Further neighbours: {}\n", formatCount(omitted)));
}

}  // namespace

int runInspect(const Request& request) {
  if (request.tensor.has_value() + request.around.has_value() + request.listNodes > 1)
    throw UsageError("give only one of --tensor, --nodes and --around");
  Model& model = *loadUntilExit(request.operands[0]);
  const auto show = [&](const auto& description) {
    print(request.json ? toJson(description) : textOf(description));
  };
  if (request.tensor) {
    show(describeTensor(model, *request.tensor));
  } else if (request.listNodes || request.around) {
    printNodes(model, request);
  } else {
    const ModelDescription description = describeModel(model);
    show(description);
    std::ranges::for_each(description.warnings, printWarning);
  }
  return kDone;
}

}  // namespace onnxopt::cli
