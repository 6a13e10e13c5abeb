#pragma once

#include <string>
#include <vector>

#include "tools/onnxopt/bench/timings.h"

namespace onnxopt::cli {

struct BenchResult {
  /// A line per sample: its file, or what was generated. Safe to print.
  std::vector<std::string> samples;
  std::vector<Timings> models;
};

/// Leaves out the models that cannot run.
std::string toText(const BenchResult& result);
std::string toJson(const BenchResult& result);

}  // namespace onnxopt::cli
