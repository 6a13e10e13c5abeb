#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// We print ONNX's text syntax ourselves, because libonnx's printer rounds floats and elides data.

namespace onnxopt::io {

struct PrintedText {
  std::string text;
  /// The first thing that the syntax has no words for, or empty.
  std::string omission;
  /// The serialized ModelProto that the text is meant to equal. It lacks only names that nothing
  /// depends on and that the syntax cannot express.
  std::string meaning;
};

enum class Tensors : uint8_t { Whole, Abridged };

/// `serialized` is a ModelProto as encodeModel writes it.
PrintedText printText(std::string_view serialized, Tensors tensors);

/// A serialized TypeProto, as in "seq(map(int64, float))".
std::string printType(std::string_view serialized);

/// Text that loads as the same model. Throws Error, which says what would be lost.
std::string printExactText(std::string_view serialized);

}  // namespace onnxopt::io
