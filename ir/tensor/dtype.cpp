#include "ir/tensor/dtype.h"

#include <array>

namespace onnxopt {
namespace {

struct DTypeRow {
  std::string_view name;
  int bits;
};

constexpr auto kDTypeRows = std::to_array<DTypeRow>({
    {"unknown", 0},        {"float", 32},       {"uint8", 8},          {"int8", 8},
    {"uint16", 16},        {"int16", 16},       {"int32", 32},         {"int64", 64},
    {"string", 0},         {"bool", 8},         {"float16", 16},       {"double", 64},
    {"uint32", 32},        {"uint64", 64},      {"complex64", 64},     {"complex128", 128},
    {"bfloat16", 16},      {"float8e4m3fn", 8}, {"float8e4m3fnuz", 8}, {"float8e5m2", 8},
    {"float8e5m2fnuz", 8}, {"uint4", 4},        {"int4", 4},           {"float4e2m1", 4},
    {"float8e8m0", 8},     {"uint2", 2},        {"int2", 2},
});

const DTypeRow& rowOf(DType dtype) {
  const auto index = static_cast<size_t>(dtype);
  return kDTypeRows[index < kDTypeRows.size() ? index : 0];
}

}  // namespace

std::string_view nameOf(DType dtype) { return rowOf(dtype).name; }

int bitWidth(DType dtype) { return rowOf(dtype).bits; }

bool isFloat(DType dtype) {
  using enum DType;
  return dtype == Float || dtype == Double || dtype == Float16 || dtype == BFloat16;
}

bool isSignedInteger(DType dtype) {
  using enum DType;
  return dtype == Int8 || dtype == Int16 || dtype == Int32 || dtype == Int64;
}

bool isNumeric(DType dtype) { return isFloat(dtype) || isInteger(dtype) || dtype == DType::Bool; }

bool isInteger(DType dtype) {
  using enum DType;
  return isSignedInteger(dtype) || dtype == UInt8 || dtype == UInt16 || dtype == UInt32 ||
         dtype == UInt64;
}

}  // namespace onnxopt
