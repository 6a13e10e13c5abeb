#include "tools/onnxopt/output/summary.h"

#include <fmt/format.h>

#include "tools/onnxopt/output/terminal.h"

namespace onnxopt::cli {
namespace {

std::string headlineOf(const Report& report) {
  const std::string input = printable(report.input.string());
  if (report.written) return fmt::format("{} -> {}", input, printable(report.output.string()));
  return fmt::format("{} would {}; nothing was written", input,
                     report.changed ? "change" : "not change");
}

Table figuresOf(const Report& report) {
  Table table{{"", "Before", "After", "Change"}, "lrrr"};
  table.rows = {sizeRow(report.bytesBefore, report.saved.totalBytes),
                countRow("Nodes", totalOf(report.operatorsBefore), totalOf(report.operatorsAfter))};
  for (Row& row : operatorRows(report.operatorsBefore, report.operatorsAfter, true)) {
    row.front().insert(0, "  ");
    table.rows.push_back(std::move(row));
  }
  return table;
}

Table passesOf(const Report& report) {
  Table table{{"Pass", "Changes", "Seconds"}, "lrr"};
  for (const PassRecord& pass : report.passes.passes) {
    table.rows.push_back(
        {pass.name, formatCount(pass.changes), fmt::format("{:.3f}", pass.seconds)});
    for (const auto& [rule, count] : pass.rules)
      table.rows.push_back({"  " + rule, formatCount(count)});
  }
  return table;
}

std::string linesOf(const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) text += line + "\n";
  return text;
}

}  // namespace

Row countRow(const std::string& label, uint64_t before, uint64_t after) {
  return {label, formatCount(before), formatCount(after), formatChange(before, after)};
}

Row sizeRow(uint64_t before, uint64_t after) {
  return {"Size", formatBytes(before), formatBytes(after), formatChange(before, after)};
}

std::vector<Row> operatorRows(const OperatorCounts& before, const OperatorCounts& after,
                              bool onlyChanged) {
  std::map<std::string, std::pair<uint64_t, uint64_t>> both;
  for (const auto& [name, count] : before) both[name].first = count;
  for (const auto& [name, count] : after) both[name].second = count;
  std::vector<Row> rows;
  for (const auto& [name, counts] : both) {
    if (onlyChanged && counts.first == counts.second) continue;
    rows.push_back(countRow(name, counts.first, counts.second));
  }
  return rows;
}

std::vector<std::string> remarksOn(const Report& report) {
  std::vector<std::string> lines = report.passes.notes;
  for (const auto& [reason, count] : report.passes.skipped) {
    lines.push_back(fmt::format("Nodes left alone because {}: {}", reason, formatCount(count)));
  }
  if (!report.written) return lines;
  if (!report.saved.dataFile.empty()) {
    lines.push_back("Wrote weights to " + printable(report.saved.dataFile.string()));
  }
  if (const auto& shared = report.saved.sharedLocations; !shared.empty()) {
    const std::string files = shared.size() == 1 ? "data file " + quote(shared.front())
                                                 : fmt::format("{} data files", shared.size());
    lines.push_back("The output shares the input's " + files +
                    "; --external-data=copy gives it its own");
  }
  return lines;
}

std::string summaryOf(const Report& report, bool verbose) {
  std::vector<Table> tables = {figuresOf(report)};
  if (verbose) tables.push_back(passesOf(report));
  std::string text = headlineOf(report) + "\n\n" + toText(tables);
  if (const auto remarks = remarksOn(report); !remarks.empty()) text += "\n" + linesOf(remarks);
  if (report.verdict) text += "\n" + summaryOf(*report.verdict);
  return text;
}

std::string summaryOf(const Verdict& verdict) {
  Table samples{{"Samples"}, "l"};
  for (const std::string& sample : verdict.samples) samples.rows.push_back({sample});
  Table outputs{{"Output", "Largest error", ""}, "lrl"};
  for (const OutputComparison& output : verdict.outputs) {
    outputs.rows.push_back(
        {output.name, fmt::format("{:.3g}", output.largestError), output.mismatch});
  }
  return toText({samples, outputs}) + linesOf(verdict.notes) +
         (verdict.passed ? emphasized("Verified") + ": the outputs match\n" : "");
}

}  // namespace onnxopt::cli
