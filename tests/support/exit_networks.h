#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/io/samples/samples.h"
#include "passes/pipeline/registry.h"

namespace onnxopt::testing::exits {

/// A graph in ONNX's text syntax, from its inputs on. Inputs whose names start with "w_" become
/// constant weights.
std::unique_ptr<Model> network(const std::string& graph, int opset = 17);

/// `text` once for each number from `first` to `last`, with # for that number, @ for the one before
/// and $ for the one after.
std::string repeat(const std::string& text, int first, int last);

/// Numbers between -1 and 1 that depend only on `seed`.
TensorPtr noise(const Ints& dims, int seed);
TensorPtr floats(const std::vector<double>& values);

PassOptions earlyExitOptions();

/// A model before and after the passes. Constructing it requires that the result is valid and that
/// a second run finds nothing to do.
struct Conversion {
  explicit Conversion(std::unique_ptr<Model> model,
                      const PassOptions& options = earlyExitOptions());

  /// The If nodes of the main graph. Requires that no If holds another.
  size_t branches() const;
  /// How many of those run their layers for `feed`.
  size_t branchesRun(const NamedTensors& feed) const;
  /// Requires that ONNX Runtime gives the same outputs before and after, then gives branchesRun.
  size_t compare(const NamedTensors& feed) const;
  /// The notes and warnings, a line each.
  std::string messages() const;

  std::unique_ptr<Model> before;
  std::unique_ptr<Model> after;
  PassReport report;
};

size_t countOf(const Model& model, Op op);

}  // namespace onnxopt::testing::exits
