#pragma once

#include "ir/node.h"

// The tests behind the entries of consumer_faults.cpp that work-around-faults separates. Each says
// whether ONNX Runtime's optimizer would go wrong if `use` read `value`.

namespace onnxopt::faults {

/// The tensor of a constant, or of a pinned Constant node, which a runtime treats alike. Or null.
TensorPtr tensorAtRunTime(const Value* value);

/// What readers of `value` get if ONNX Runtime removes its producer as idle. Null if it will not.
const Value* passedThroughTo(const Value& value);

bool gathersByNegativeRange(const Value& value, const Use& use);
bool multipliesHalfBatchTranspose(const Value& value, const Use& use);
bool multipliesTransposeByVector(const Value& value, const Use& use);
bool movesOddlyDequantized(const Value& value, const Use& use);
bool quantizesClipWithDequantizedBound(const Value& value, const Use& use);
bool joinsTwoQuantizers(const Value& value, const Use& use);
bool multipliesOddScalesAsIntegers(const Value& value, const Use& use);
bool multipliesBySharedQuantizedWeight(const Value& value, const Use& use);
bool multipliesByInnerHalfWeight(const Value& value, const Use& use);
bool computesOneSizeBesideEmpty(const Value& value, const Use& use);
bool splitsIntoOtherNumberOfParts(const Value& value, const Use& use);
bool multipliesByOddReciprocal(const Value& value, const Use& use);
bool clipsReluOfOtherType(const Value& value, const Use& use);
bool dividesLikeNormalization(const Value& value, const Use& use);
bool normalizesDoubles(const Value& value, const Use& use);
bool normalizesRowsOfMatMul(const Value& value, const Use& use);
bool poolsZeroPadding(const Value& value, const Use& use);
bool convolvesWithPaddedWeight(const Value& value, const Use& use);

}  // namespace onnxopt::faults
