#pragma once

#include "ir/node.h"

// The tests behind the entries of consumer_faults.cpp that work-around-faults separates. Each says
// whether ONNX Runtime's optimizer would go wrong if `use` read `value`, which has a producer.

namespace onnxopt::faults {

bool gathersByNegativeRange(const Value& value, const Use& use);
bool multipliesHalfBatchTranspose(const Value& value, const Use& use);
bool multipliesTransposeByVector(const Value& value, const Use& use);
bool movesOddlyDequantized(const Value& value, const Use& use);
bool quantizesClipWithDequantizedBound(const Value& value, const Use& use);
bool joinsTwoQuantizers(const Value& value, const Use& use);
bool multipliesBlocksAsIntegers(const Value& value, const Use& use);
bool multipliesByOddReciprocal(const Value& value, const Use& use);
bool clipsReluOfOtherType(const Value& value, const Use& use);
bool dividesLikeNormalization(const Value& value, const Use& use);
bool normalizesRowsOfMatMul(const Value& value, const Use& use);
bool poolsZeroPadding(const Value& value, const Use& use);

}  // namespace onnxopt::faults
