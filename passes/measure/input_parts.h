#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/value.h"

namespace onnxopt::measure {

/// One of the tensors that an input is fed as.
struct InputPart {
  /// As RuntimeSession::run spells it.
  std::string name;
  DType dtype;
  /// Absent when the rank is unknown.
  std::optional<Dims> shape;
  /// For the keys of a map, which are not drawn at random.
  TensorPtr contents = nullptr;
};

/// The input itself if it is a tensor, and a few elements or entries of a sequence or a map. An
/// optional input has none.
std::vector<InputPart> partsOf(const Value& input);

}  // namespace onnxopt::measure
