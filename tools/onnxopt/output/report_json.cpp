#include "tools/onnxopt/output/report_json.h"

#include "tools/onnxopt/output/json_values.h"
#include "tools/onnxopt/output/summary.h"

namespace onnxopt::cli {
namespace {

Json jsonOf(const FirstDifference& first) {
  return {{"value", first.value},
          {"node", first.node},
          {"operator", first.op},
          {"largest_error", first.largestError}};
}

Json jsonOf(const Verdict& verdict) {
  const auto output = [](const OutputComparison& each) -> Json {
    return {{"name", each.name},
            {"largest_error", each.largestError},
            {"mismatch", textOrNull(each.mismatch)},
            {"relative_error", numberOrNull(each.relativeError)},
            {"cosine", numberOrNull(each.cosine)},
            {"top1_agreement", numberOrNull(each.top1Agreement)}};
  };
  return {{"passed", verdict.passed},
          {"failure", textOrNull(verdict.failure)},
          {"first_difference", verdict.firstDifference ? jsonOf(*verdict.firstDifference) : Json()},
          {"skip_passes", verdict.skipPasses},
          {"samples", verdict.samples},
          {"outputs", arrayOf(verdict.outputs, output)},
          {"notes", verdict.notes},
          {"warnings", verdict.warnings}};
}

}  // namespace

std::string toJson(const Report& report) {
  const auto pass = [](const PassRecord& each) -> Json {
    return {{"name", each.name},
            {"changes", each.changes},
            {"seconds", each.seconds},
            {"rules", each.rules}};
  };
  std::vector<std::string> notes = report.passes.notes;
  notes.emplace_back(kTuneHint);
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
               {"notes", notes},
               {"warnings", report.passes.warnings},
               {"verification", report.verdict ? jsonOf(*report.verdict) : Json()},
               {"seconds", report.seconds}};
  for (const auto& [name, value] : report.passes.figures) json.emplace(name, numberOf(value));
  return jsonDocument(json);
}

std::string toJson(const Verdict& verdict) { return jsonDocument(jsonOf(verdict)); }

}  // namespace onnxopt::cli
