#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/tensor/dtype.h"

// The edits that a user asks for. See docs/reference/editing.md.

namespace onnxopt {
class IntendedChange;
class Model;
}  // namespace onnxopt

namespace onnxopt::surgery {

/// Elements as text, separated by commas, or a .npy file.
using InputValue = std::variant<std::string, std::filesystem::path>;

/// A size per dimension, or none for one that stays as it is.
using InputShape = std::vector<std::optional<int64_t>>;

struct InputAxis {
  std::string input;
  /// Counted from the end if negative.
  int64_t axis = 0;
};

/// What the user wants changed about a model's inputs and outputs, or protected from change. All
/// names are those of the original.
struct InterfaceEdits {
  /// The values that become the only outputs, in this order.
  std::vector<std::string> keepOutputs = {};
  std::map<std::string, InputValue> inputValues = {};
  /// The empty name stands for the model's only required input.
  std::map<std::string, InputShape> inputShapes = {};
  /// Sizes for named dimensions of the inputs.
  std::map<std::string, int64_t> dimensions = {};
  bool freezeInitializers = false;
  /// Nodes to pin, each by its name or by that of an output.
  std::vector<std::string> keepNodes = {};
  /// The values that become inputs.
  std::vector<std::string> cutInputs = {};
  /// The fixed axes that become dynamic, by the name of their new dimension.
  std::map<std::string, std::vector<InputAxis>> freeDimensions = {};

  // applyFinalEdits makes these.
  std::map<std::string, DType> inputTypes = {};
  std::map<std::string, DType> outputTypes = {};
  std::map<std::string, std::string> newNames = {};
  bool strip = false;
};

/// The edits that come before the passes. Returns a line for each change, safe to print, and none
/// if the model already was as asked. Verification compares with the edited model, and `checks`
/// receives what it must do beyond that.
///
/// Throws UsageError if the model lacks a name or contradicts a request, and Error if its graph
/// does not allow an edit.
std::vector<std::string> applyInterfaceEdits(
    Model& model, const InterfaceEdits& edits,
    std::vector<std::shared_ptr<const IntendedChange>>& checks);

/// The edits that come after the passes, because other options and the samples use
/// the original names and types. Returns and throws likewise.
std::vector<std::string> applyFinalEdits(Model& model, const InterfaceEdits& edits);

}  // namespace onnxopt::surgery
