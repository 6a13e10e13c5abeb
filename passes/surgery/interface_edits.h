#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace onnxopt {

class Model;

/// Elements as text, separated by commas, or a .npy file.
using InputValue = std::variant<std::string, std::filesystem::path>;

/// A size per dimension, or none for one that stays as it is.
using InputShape = std::vector<std::optional<int64_t>>;

/// What the user wants changed about a model's inputs and outputs, or protected from change.
struct InterfaceEdits {
  /// The values that become the only outputs, in this order.
  std::vector<std::string> keepOutputs = {};
  std::map<std::string, InputValue> inputValues = {};
  std::map<std::string, InputShape> inputShapes = {};
  /// Sizes for named dimensions of the inputs.
  std::map<std::string, int64_t> dimensions = {};
  bool freezeInitializers = false;
  /// Nodes to pin, each by its name or by that of an output.
  std::vector<std::string> keepNodes = {};
};

/// Returns a line for each change, safe to print, and none if the model already was as asked.
/// Throws UsageError if the model lacks a name or contradicts a request.
std::vector<std::string> applyInterfaceEdits(Model& model, const InterfaceEdits& edits);

/// The edits that come after the passes and verification, because other options and the samples use
/// the original names.
std::vector<std::string> applyFinalEdits(Model& model, const InterfaceEdits& edits);

}  // namespace onnxopt
