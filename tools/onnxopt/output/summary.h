#pragma once

#include <string>
#include <vector>

#include "passes/pipeline/optimize.h"
#include "tools/onnxopt/output/table.h"

// What a run did, for people.

namespace onnxopt::cli {

inline constexpr const char* kTuneHint =
    "To find the fastest options for your requests: onnxopt tune IN OUT --inputs SAMPLES";

/// With `verbose`, also the changes and time of each pass and rule.
std::string summaryOf(const Report& report, bool verbose);

/// The samples, the largest error of each output, and the notes.
std::string summaryOf(const Verdict& verdict);

/// What there is to say besides the figures, a line each.
std::vector<std::string> remarksOn(const Report& report);

/// The errors of each output.
Table outputsOf(const Verdict& verdict);

Row countRow(const std::string& label, uint64_t before, uint64_t after);
Row sizeRow(uint64_t before, uint64_t after);

/// A countRow for each operator of either model, or only for those whose counts differ.
std::vector<Row> operatorRows(const OperatorCounts& before, const OperatorCounts& after,
                              bool onlyChanged);

}  // namespace onnxopt::cli
