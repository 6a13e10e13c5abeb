#include "tools/onnxopt/batch/batch_json.h"

#include "tools/onnxopt/output/json_values.h"

namespace onnxopt::cli {
namespace {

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

std::string toJson(const std::vector<JobResult>& results) {
  const auto model = [](const JobResult& result) -> Json {
    return {{"path", result.model.string()},
            {"status", nameOf(result.status)},
            {"error", textOrNull(result.error)},
            {"data_files", result.dataFiles},
            {"report", result.report.empty() ? Json() : Json::parse(result.report)}};
  };
  return jsonDocument({{"models", arrayOf(results, model)}});
}

std::string toJson(const ModelState& state) {
  return jsonText({{"format", ModelState::kFormat},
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
                     .report = jsonText(json.at("report"))};
    parseReport(state.report);
    if (state.inputs.empty() || state.outputs.empty()) return std::nullopt;
    return state;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

std::string toJson(const JobResult& result) {
  return jsonText({{"status", result.status},
                   {"error", result.error},
                   {"report", result.report},
                   {"inputs", result.inputs},
                   {"data_files", result.dataFiles},
                   {"staged", result.isStaged}});
}

JobResult parseJobResult(const std::string& text) {
  const Json json = Json::parse(text);
  return {.model = {},
          .status = json.at("status"),
          .error = json.at("error"),
          .report = json.at("report"),
          .inputs = json.at("inputs"),
          .dataFiles = json.at("data_files"),
          .isStaged = json.at("staged")};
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
