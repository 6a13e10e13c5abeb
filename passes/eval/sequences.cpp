#include "passes/eval/sequences.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "ir/tensor/movement.h"
#include "passes/eval/native.h"

namespace onnxopt {
namespace {

constexpr int64_t kMostParts = 4096;

std::optional<Datum> tensorDatum(TensorPtr tensor) {
  if (tensor == nullptr) return std::nullopt;
  return Datum{std::move(tensor)};
}

std::optional<Datum> sequenceDatum(std::optional<Tensors> elements) {
  if (!elements || std::ranges::count(*elements, nullptr) != 0) return std::nullopt;
  return Datum::of(std::move(*elements));
}

std::optional<Tensors> splitToSequence(const Node& node, const TensorPtr& data,
                                       const Datum& split) {
  const int64_t given = givenAxis(node);
  const auto axis = data != nullptr ? normalizeAxis(given, data->rank()) : std::nullopt;
  if (!axis) return std::nullopt;
  const bool keepDims = node.intAttribute("keepdims", 1) != 0;
  if (split.tensor == nullptr && !keepDims) return unstacked(data, given);
  if (!keepDims) return std::nullopt;  // Runtimes disagree on whether `split` overrides it.
  if (split.tensor != nullptr && split.tensor->rank() != 0) {
    const auto sizes = split.tensor->toInts();
    return sizes ? splitInto(data, *axis, *sizes) : std::nullopt;
  }
  const int64_t length = data->dims()[*axis];
  const int64_t size = split.tensor != nullptr ? soleInteger(split).value_or(0) : 1;
  if (size <= 0 || length / size > kMostParts) return std::nullopt;
  Ints sizes(length / size, size);
  if (length % size != 0) sizes.push_back(length % size);
  return splitInto(data, *axis, sizes);
}

TensorPtr concatFromSequence(const Node& node, const Tensors& parts) {
  const int64_t given = givenAxis(node);
  if (node.intAttribute("new_axis", 0) != 0) return stacked(parts, given);
  const auto axis = parts.empty() ? std::nullopt : normalizeAxis(given, parts[0]->rank());
  return axis ? concatenated(parts, *axis) : nullptr;
}

/// An index from 0 to `last`, where `position` may count from the end of `size` elements.
std::optional<int64_t> indexOf(const Datum& position, int64_t size, int64_t last) {
  auto index = position.tensor != nullptr ? soleInteger(position) : last;
  if (index && *index < 0) *index += size;
  return index && *index >= 0 && *index <= last ? index : std::nullopt;
}

std::optional<Datum> useSequence(const Node& node, const Tensors& elements, const Datum& second,
                                 const Datum& third) {
  const int64_t size = std::ssize(elements);
  const auto index =
      node.is(Op::SequenceInsert) ? indexOf(third, size, size) : indexOf(second, size, size - 1);
  switch (node.op()) {
    case Op::SequenceLength:
      return Datum{Tensor::fromInts(DType::Int64, {}, {&size, 1})};
    case Op::ConcatFromSequence:
      return tensorDatum(concatFromSequence(node, elements));
    case Op::SequenceAt:
      return tensorDatum(index ? elements[*index] : nullptr);
    case Op::SequenceInsert:
    case Op::SequenceErase: {
      if (!index) return std::nullopt;
      Tensors edited = elements;
      if (node.is(Op::SequenceErase)) {
        edited.erase(edited.begin() + *index);
      } else {
        edited.insert(edited.begin() + *index, second.tensor);
      }
      return sequenceDatum(std::move(edited));
    }
    default:
      return std::nullopt;
  }
}

}  // namespace

uint64_t Datum::byteSize() const {
  if (sequence == nullptr) return tensor != nullptr ? tensor->byteSize() : 0;
  uint64_t total = 0;
  for (const TensorPtr& element : *sequence) total += sizeof(Tensor) + element->byteSize();
  return total;
}

std::optional<Datum> evaluateSequenceOperator(const Node& node, const Data& inputs) {
  const auto input = [&](size_t index) { return index < inputs.size() ? inputs[index] : Datum(); };
  Datum first = input(0);
  const bool present = first.tensor != nullptr || first.sequence != nullptr;
  switch (node.op()) {
    case Op::Identity:
    case Op::Optional:
      return first;
    case Op::OptionalGetElement:
      return present ? std::optional(first) : std::nullopt;
    case Op::OptionalHasElement:
      return Datum{Tensor::scalar(DType::Bool, present ? 1 : 0)};
    case Op::SequenceEmpty:
    case Op::SequenceConstruct: {
      Tensors elements;
      for (const Datum& element : inputs) elements.push_back(element.tensor);
      return sequenceDatum(std::move(elements));
    }
    case Op::SplitToSequence:
      return sequenceDatum(splitToSequence(node, first.tensor, input(1)));
    default:
      if (first.sequence == nullptr) return std::nullopt;
      return useSequence(node, *first.sequence, input(1), input(2));
  }
}

std::optional<int64_t> soleInteger(const Datum& datum) {
  if (datum.tensor == nullptr || datum.tensor->elementCount() != 1) return std::nullopt;
  const auto values = datum.tensor->toInts();
  return values ? std::optional(values->front()) : std::nullopt;
}

TensorPtr stacked(Tensors parts, int64_t axis) {
  if (parts.empty() || std::ranges::count(parts, nullptr) != 0) return nullptr;
  const Ints dims = parts[0]->dims();
  const auto position = normalizeAxis(axis, dims.size() + 1);
  if (!position) return nullptr;
  Ints raised = dims;
  raised.insert(raised.begin() + *position, 1);
  for (TensorPtr& part : parts) {
    if (part->dims() != dims) return nullptr;
    part = part->reshaped(raised);
  }
  return concatenated(parts, *position);
}

std::optional<Tensors> unstacked(const TensorPtr& tensor, int64_t axis) {
  const auto position = tensor != nullptr ? normalizeAxis(axis, tensor->rank()) : std::nullopt;
  if (!position || tensor->dims()[*position] > kMostParts) return std::nullopt;
  Ints dims = tensor->dims();
  auto parts = splitInto(tensor, *position, Ints(dims[*position], 1));
  if (!parts) return std::nullopt;
  dims.erase(dims.begin() + *position);
  for (TensorPtr& part : *parts) part = part->reshaped(dims);
  return parts;
}

}  // namespace onnxopt
