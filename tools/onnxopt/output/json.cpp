#include "tools/onnxopt/output/json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "tools/onnxopt/version.h"

namespace onnxopt::cli {
namespace {

using Json = nlohmann::json;

/// In ASCII, so that no name can act on a terminal.
std::string dump(const Json& json) {
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

/// What users may keep says which release wrote it.
std::string document(Json json) {
  json["version"] = version();
  return dump(json);
}

template <typename Item, typename Convert>
Json arrayOf(const std::vector<Item>& items, Convert convert) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(convert(item));
  return array;
}

Json textOrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

/// Counts should read back as integers.
Json numberOf(double value) {
  const bool whole = std::abs(value) < 0x1p53 && value == std::trunc(value);
  return whole ? Json(static_cast<int64_t>(value)) : Json(value);
}

Json jsonOf(const Verdict& verdict) {
  const auto output = [](const OutputComparison& each) -> Json {
    return {{"name", each.name},
            {"largest_error", each.largestError},
            {"mismatch", textOrNull(each.mismatch)}};
  };
  return {{"passed", verdict.passed},
          {"failure", textOrNull(verdict.failure)},
          {"samples", verdict.samples},
          {"outputs", arrayOf(verdict.outputs, output)},
          {"notes", verdict.notes}};
}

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

Json jsonOf(const std::vector<Fingerprint>& files) {
  return arrayOf(files, [](const Fingerprint& file) -> Json {
    return {{"path", file.path}, {"xxh128", file.hash}, {"signature", file.signature}};
  });
}

std::vector<Fingerprint> fingerprintsOf(const Json& array) {
  std::vector<Fingerprint> files;
  for (const Json& file : array)
    files.push_back({file.at("path"), file.at("xxh128"), file.at("signature")});
  return files;
}

}  // namespace

std::string toJson(const Report& report) {
  const auto pass = [](const PassRecord& each) -> Json {
    return {{"name", each.name},
            {"changes", each.changes},
            {"seconds", each.seconds},
            {"rules", each.rules}};
  };
  Json json = {{"input", report.input.string()},
               {"output", report.output.string()},
               {"changed", report.changed},
               {"written", report.written},
               {"nodes_before", totalOf(report.operatorsBefore)},
               {"nodes_after", totalOf(report.operatorsAfter)},
               {"operators_before", report.operatorsBefore},
               {"operators_after", report.operatorsAfter},
               {"bytes_before", report.bytesBefore},
               {"bytes_after", report.saved.totalBytes},
               {"data_file", textOrNull(report.saved.dataFile.string())},
               {"shared_data", report.saved.sharedLocations},
               {"missing_data", report.missingData},
               {"passes", arrayOf(report.passes.passes, pass)},
               {"skipped", report.passes.skipped},
               {"notes", report.passes.notes},
               {"warnings", report.passes.warnings},
               {"verification", report.verdict ? jsonOf(*report.verdict) : Json()},
               {"seconds", report.seconds}};
  for (const auto& [name, value] : report.passes.figures) json.emplace(name, numberOf(value));
  return document(json);
}

std::string toJson(const Verdict& verdict) { return document(jsonOf(verdict)); }

std::string toJson(const ModelDescription& model) { return document(jsonOf(model)); }

std::string toJson(const ModelDescription& a, const ModelDescription& b) {
  return document({{"a", jsonOf(a)}, {"b", jsonOf(b)}});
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
  return document(json);
}

std::string toJson(const std::vector<JobResult>& results) {
  const auto model = [](const JobResult& result) -> Json {
    return {{"path", result.model.string()},
            {"status", nameOf(result.status)},
            {"error", textOrNull(result.error)},
            {"report", result.report.empty() ? Json() : Json::parse(result.report)}};
  };
  return document({{"models", arrayOf(results, model)}});
}

std::string toJson(const ModelState& state) {
  return dump({{"format", ModelState::kFormat},
               {"version", state.version},
               {"flags", state.flags},
               {"inputs", jsonOf(state.inputs)},
               {"option_files", jsonOf(state.optionFiles)},
               {"outputs", jsonOf(state.outputs)},
               {"report", Json::parse(state.report)}});
}

std::optional<ModelState> parseModelState(const std::string& text) {
  try {
    const Json json = Json::parse(text);
    if (json.at("format") != ModelState::kFormat) return std::nullopt;
    ModelState state{.version = json.at("version"),
                     .flags = json.at("flags"),
                     .inputs = fingerprintsOf(json.at("inputs")),
                     .optionFiles = fingerprintsOf(json.at("option_files")),
                     .outputs = fingerprintsOf(json.at("outputs")),
                     .report = dump(json.at("report"))};
    parseReport(state.report);
    if (state.inputs.empty() || state.outputs.empty()) return std::nullopt;
    return state;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

std::string toJson(const JobResult& result) {
  return dump({{"status", result.status},
               {"error", result.error},
               {"report", result.report},
               {"inputs", result.inputs}});
}

JobResult parseJobResult(const std::string& text) {
  const Json json = Json::parse(text);
  return {.model = {},
          .status = json.at("status"),
          .error = json.at("error"),
          .report = json.at("report"),
          .inputs = json.at("inputs")};
}

ReportOutline parseReport(const std::string& text) {
  const Json json = Json::parse(text);
  return {.changed = json.at("changed"),
          .nodesBefore = json.at("nodes_before"),
          .nodesAfter = json.at("nodes_after"),
          .bytesBefore = json.at("bytes_before"),
          .bytesAfter = json.at("bytes_after"),
          .missingData = json.at("missing_data"),
          .warnings = json.at("warnings")};
}

}  // namespace onnxopt::cli
