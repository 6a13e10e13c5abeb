#pragma once

#include <string>
#include <string_view>

#include "tests/support/scratch.h"

namespace onnxopt::testing {

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

/// A scratch folder in which tests use the executable as people do, from a shell.
class Shell {
 public:
  /// Runs `script` in bash, with onnxopt on the path and $REPO naming the checkout.
  Outcome run(const std::string& script) const;
  /// Returns standard output, and fails the test unless every command of `script` succeeds.
  std::string ok(const std::string& script) const;
  /// Returns standard error, and fails the test unless `script` ends with `status`.
  std::string fails(int status, const std::string& script) const;

  void write(const std::string& name, std::string_view contents) const;
  /// Saves `graph`, in ONNX's text syntax, as a binary model of opset 17.
  void model(const std::string& name, const std::string& graph) const;
  /// A model whose weight of 64 KiB is in `name`.data.
  void modelWithData(const std::string& name, int weight = 2) const;
  /// A model that runs for ever.
  void endlessModel(const std::string& name) const;
  std::string read(const std::string& name) const;
  /// Every file and folder, sorted, with spaces between.
  std::string list() const;

 private:
  Scratch folder_;
  Scratch streams_;
};

/// The value at `pointer`, such as "/models/0/status": a string as it is, and others as JSON.
std::string jsonAt(const std::string& json, const std::string& pointer);

}  // namespace onnxopt::testing
