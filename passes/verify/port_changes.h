#pragma once

#include <map>
#include <string>

#include "ir/io/samples/samples.h"

namespace onnxopt {

/// How the new model's inputs and outputs differ from the original's, by their original names.
struct PortChanges {
  std::map<std::string, std::string> newNames = {};
  std::map<std::string, DType> inputTypes = {};
  std::map<std::string, DType> outputTypes = {};

  bool empty() const { return newNames.empty() && inputTypes.empty() && outputTypes.empty(); }

  /// Moves a generated sample to values that the new inputs can hold.
  void fitSample(NamedTensors& feed) const;
  /// `feed` as the new model takes it. Throws Error if a value does not fit its new type.
  NamedTensors toNewInputs(NamedTensors feed) const;

  std::string originalNameOf(const std::string& newName) const;
  NamedTensors withOriginalNames(const NamedTensors& outputs) const;
  /// Converts each retyped output in `actual` back to the type that it has in `expected`.
  void restoreTypes(const NamedTensors& expected, NamedTensors& actual) const;
};

}  // namespace onnxopt
