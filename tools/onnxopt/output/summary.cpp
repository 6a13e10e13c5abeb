#include "tools/onnxopt/output/summary.h"

#include <fmt/format.h>

#include <algorithm>

#include "passes/user_rules/user_rules.h"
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

bool hasRelativeErrors(const Verdict& verdict) {
  return std::ranges::any_of(verdict.outputs,
                             [](const auto& output) { return output.relativeError.has_value(); });
}

/// Drops the matching outputs with the least error, as a decoder has dozens for its KV cache. The
/// first output always stays. Returns how many went.
size_t dropQuietOutputs(std::vector<OutputComparison>& outputs) {
  constexpr size_t kMostShown = 8;
  if (outputs.size() <= kMostShown) return 0;
  std::stable_sort(outputs.begin() + 1, outputs.end(), [](const auto& a, const auto& b) {
    return std::pair(!a.mismatch.empty(), a.relativeError.value_or(a.largestError)) >
           std::pair(!b.mismatch.empty(), b.relativeError.value_or(b.largestError));
  });
  const auto quiet = std::find_if(outputs.begin() + kMostShown, outputs.end(),
                                  [](const auto& output) { return output.mismatch.empty(); });
  const size_t count = outputs.end() - quiet;
  outputs.erase(quiet, outputs.end());
  return count;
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
  for (const PassRecord& pass : report.passes.passes) {
    if (pass.name != user_rules::pass().name) continue;
    for (const auto& [rule, count] : pass.rules) {
      lines.push_back(fmt::format("Matches of rule {}: {}", quote(rule), formatCount(count)));
    }
  }
  if (!report.written) return lines;
  if (!report.saved.dataFile.empty()) {
    lines.push_back("Wrote weights to " + printable(report.saved.dataFile.string()));
  }
  if (const auto& shared = report.saved.sharedLocations; !shared.empty()) {
    const std::string files = shared.size() == 1 ? "data file " + quote(shared.front())
                                                 : fmt::format("{} data files", shared.size());
    lines.push_back("The output still refers to the input's " + files);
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

Table outputsOf(const Verdict& verdict) {
  const bool isApproximate = hasRelativeErrors(verdict);
  Table table{{"Output", "Largest error", ""}, "lrl"};
  if (isApproximate) {
    table = {{"Output", "Largest error", "Relative error", "Cosine", "Top-1", ""}, "lrrrrl"};
  }
  for (const OutputComparison& output : verdict.outputs) {
    Row row = {output.name, fmt::format("{:.3g}", output.largestError)};
    if (isApproximate) {
      row.push_back(output.relativeError ? fmt::format("{:.3g}", *output.relativeError) : "");
      row.push_back(output.cosine ? fmt::format("{:.6f}", *output.cosine) : "");
      row.push_back(output.top1Agreement ? fmt::format("{:.1f}%", 100 * *output.top1Agreement)
                                         : "");
    }
    row.push_back(output.mismatch);
    table.rows.push_back(std::move(row));
  }
  return table;
}

std::string summaryOf(const Verdict& verdict) {
  Table samples{{"Samples"}, "l"};
  for (const std::string& sample : verdict.samples) samples.rows.push_back({sample});
  Verdict brief = verdict;
  if (const size_t count = dropQuietOutputs(brief.outputs); count > 0)
    brief.notes.insert(brief.notes.begin(),
                       fmt::format("Outputs with less error, not shown: {}", count));
  std::string text = toText({samples, outputsOf(brief)}) + linesOf(brief.notes);
  if (!verdict.passed) return text;
  return fmt::format("{}{}: the outputs {}\n", text, emphasized("Verified"),
                     hasRelativeErrors(verdict) ? "are close enough" : "match");
}

}  // namespace onnxopt::cli
