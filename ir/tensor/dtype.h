#pragma once

#include <cstdint>
#include <string_view>

namespace onnxopt {

/// Element types, numbered as in TensorProto. A newer ONNX's types pass through as their number.
enum class DType : int32_t {
  Undefined,
  Float,
  UInt8,
  Int8,
  UInt16,
  Int16,
  Int32,
  Int64,
  String,
  Bool,
  Float16,
  Double,
  UInt32,
  UInt64,
  Complex64,
  Complex128,
  BFloat16,
  Float8E4M3FN,
  Float8E4M3FNUZ,
  Float8E5M2,
  Float8E5M2FNUZ,
  UInt4,
  Int4,
  Float4E2M1,
  Float8E8M0,
  UInt2,
  Int2,
};

/// The name in ONNX's text syntax, or "unknown".
std::string_view nameOf(DType dtype);

/// Bits per element. 0 for strings and for types that we do not know.
int bitWidth(DType dtype);

/// Float, Double, Float16 or BFloat16: the floating-point types that have arithmetic.
bool isFloat(DType dtype);

/// An integer type of 8 to 64 bits.
bool isInteger(DType dtype);
bool isSignedInteger(DType dtype);
/// isFloat, isInteger or Bool: the types that can be compared with zero and filled with it.
bool isNumeric(DType dtype);

}  // namespace onnxopt
