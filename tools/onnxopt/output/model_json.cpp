#include "tools/onnxopt/output/model_json.h"

#include <fmt/format.h>

#include <utility>

#include "tools/onnxopt/output/json_values.h"
#include "tools/onnxopt/output/summary.h"
#include "tools/onnxopt/output/terminal.h"

namespace onnxopt::cli {
namespace {

constexpr std::string_view kOpening = "{\n  \"nodes\": [";

Json jsonOf(const ModelDescription& model) {
  const auto output = [](const Port& port) -> Json {
    return {{"name", port.name}, {"type", port.type}};
  };
  const auto input = [](const Port& port) -> Json {
    return {{"name", port.name}, {"type", port.type}, {"has_default", port.hasDefault}};
  };
  const auto dataFile = [](const DataFileDescription& file) -> Json {
    return {{"location", file.location},
            {"bytes", file.bytes},
            {"present", file.problem.empty()},
            {"problem", textOrNull(file.problem)}};
  };
  return {{"path", model.path.string()},
          {"ir_version", model.irVersion},
          {"opsets", model.opsets},
          {"inputs", arrayOf(model.inputs, input)},
          {"outputs", arrayOf(model.outputs, output)},
          {"nodes", totalOf(model.operators)},
          {"operators", model.operators},
          {"functions", model.functions},
          {"parameters", model.parameters},
          {"bytes", model.bytes},
          {"strippable_bytes", model.strippableBytes},
          {"flops", numberOf(model.flops)},
          {"data_files", arrayOf(model.dataFiles, dataFile)},
          {"padding_markers", model.paddingMarkers},
          {"exit_ramps", model.exitRamps},
          {"hints", Json::array({kTuneHint})},
          {"warnings", model.warnings}};
}

}  // namespace

std::string toJson(const ModelDescription& model) { return jsonDocument(jsonOf(model)); }

std::string toJson(const ModelDescription& a, const ModelDescription& b) {
  return jsonDocument({{"a", jsonOf(a)}, {"b", jsonOf(b)}});
}

void NodeListWriter::add(const NodeDescription& node) {
  const auto value = [](const ValueDescription& each) -> Json {
    if (each.type.empty()) return nullptr;
    return {{"name", each.name}, {"type", each.type}, {"contents", textOrNull(each.contents)}};
  };
  Json attributes = Json::object();
  for (const auto& [name, text] : node.attributes) attributes[name] = text;
  const Json json = {{"name", node.name},
                     {"operator", node.op},
                     {"depth", node.depth},
                     {"inputs", arrayOf(node.inputs, value)},
                     {"outputs", arrayOf(node.outputs, value)},
                     {"attributes", std::move(attributes)}};
  print(fmt::format("{}\n    {}", std::exchange(isOpen_, true) ? "," : kOpening,
                    json.dump(-1, ' ', true, Json::error_handler_t::replace)));
}

void NodeListWriter::finish(size_t omitted) const {
  print(fmt::format("{}\n  ],\n  \"omitted\": {},\n  \"version\": \"{}\"\n}}\n",
                    isOpen_ ? "" : kOpening, omitted, version()));
}

std::string toJson(const TensorDescription& tensor) {
  Json json = {{"name", tensor.name},
               {"type", tensor.type},
               {"elements", tensor.elements},
               {"bytes", tensor.bytes},
               {"location", textOrNull(tensor.location)},
               {"offset", tensor.location.empty() ? Json() : Json(tensor.offset)},
               {"missing", tensor.missing},
               {"statistics", nullptr}};
  if (const auto& statistics = tensor.statistics) {
    const auto bin = [](const TensorStatistics::Bin& each) -> Json {
      return {{"from", each.from}, {"count", each.count}};
    };
    json["statistics"] = {{"min", statistics->min ? Json(*statistics->min) : Json()},
                          {"max", statistics->max ? Json(*statistics->max) : Json()},
                          {"nans", statistics->nans},
                          {"infinities", statistics->infinities},
                          {"zeros", statistics->zeros},
                          {"sparsity", tensor.sparsity()},
                          {"histogram", arrayOf(statistics->histogram, bin)}};
  }
  return jsonDocument(json);
}

}  // namespace onnxopt::cli
