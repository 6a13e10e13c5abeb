#pragma once

#include <string_view>
#include <vector>

#include "tools/onnxopt/flags/command_line.h"

namespace onnxopt::cli {

inline constexpr int kDone = 0;
inline constexpr int kFailed = 1;
inline constexpr int kBadUsage = 2;
inline constexpr int kNotVerified = 3;
inline constexpr int kWouldChange = 4;

/// The main command, then the named ones.
const std::vector<Command>& commands();

/// Null if there is none of that name.
const Command* findCommand(std::string_view name);

int runOptimize(const Request& request);
int runTune(const Request& request);
int runBatch(const Request& request);
int runVerify(const Request& request);
int runBench(const Request& request);
int runInspect(const Request& request);
int runDiff(const Request& request);

}  // namespace onnxopt::cli
