#include "tools/onnxopt/output/model_json.h"

#include "tools/onnxopt/output/json_values.h"

namespace onnxopt::cli {
namespace {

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
          {"flops", numberOf(model.flops)},
          {"data_files", arrayOf(model.dataFiles, dataFile)},
          {"padding_markers", model.paddingMarkers},
          {"exit_ramps", model.exitRamps}};
}

}  // namespace

std::string toJson(const ModelDescription& model) { return jsonDocument(jsonOf(model)); }

std::string toJson(const ModelDescription& a, const ModelDescription& b) {
  return jsonDocument({{"a", jsonOf(a)}, {"b", jsonOf(b)}});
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
