#pragma once

#include <string_view>

#include "ir/node.h"

// The operators of ONNX Runtime's training exports that stand around an embedding. They have no row
// in the table, because an attribute says what each one does. A pinned node counts as neither.

namespace onnxopt {

inline constexpr std::string_view kPythonOp = "PythonOp";
inline constexpr std::string_view kFlagOnIds = "FlagAndPrintDensity";
inline constexpr std::string_view kFlagOnResult = "FlagPaddingElimination";
inline constexpr std::string_view kAtenDomain = "org.pytorch.aten";

/// The last part of a PythonOp's func_name, without a leading underscore.
std::string_view pythonFunctionOf(const Node& node);

/// Whether `node` is a PythonOp that asks for padding elimination. Its last output is its input.
bool isPaddingMarker(const Node& node);

/// Whether `node` is ATen's embedding, which takes a table and ids as Gather does.
bool isAtenEmbedding(const Node& node);

}  // namespace onnxopt
