#include "ir/shape/contents.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "ir/ops/operands.h"

namespace onnxopt {
namespace {

using Contents = std::optional<Dims>;
using Sizes = absl::InlinedVector<int64_t, 4>;

/// The shape of a value that has contents, and so constant dimensions.
Sizes sizesOf(const Value* value) {
  Sizes sizes;
  for (const Dim dim : *value->shape()) sizes.push_back(dim.offset());
  return sizes;
}

int64_t countOf(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

/// Picks the elements of a tensor with `sizes` out of another tensor's.
struct View {
  Sizes sizes;
  Sizes strides;
  int64_t first = 0;

  static View whole(const Value* value) {
    View view{.sizes = sizesOf(value), .strides = {}};
    for (size_t i = 0; i < view.sizes.size(); ++i) {
      view.strides.push_back(countOf(std::span(view.sizes).subspan(i + 1)));
    }
    return view;
  }

  Contents read(const Dims& source) const {
    Dims result(countOf(sizes));
    for (int64_t i = 0; i < std::ssize(result); ++i) {
      int64_t position = first;
      int64_t rest = i;
      for (size_t axis = sizes.size(); axis-- > 0; rest /= sizes[axis]) {
        position += rest % sizes[axis] * strides[axis];
      }
      if (position < 0 || position >= std::ssize(source)) return std::nullopt;
      result[i] = source[position];
    }
    return result;
  }
};

Contents broadcastTo(const Value* value, const Value& output) {
  Contents source = contentsOf(value);
  if (!source || sameShape(value, &output)) return source;
  const View own = View::whole(value);
  View view{.sizes = sizesOf(&output), .strides = Sizes(output.shape()->size(), 0)};
  if (own.sizes.size() > view.sizes.size()) return std::nullopt;
  for (size_t i = 0, j = view.sizes.size() - own.sizes.size(); i < own.sizes.size(); ++i, ++j) {
    if (own.sizes[i] != 1) view.strides[j] = own.strides[i];
  }
  return view.read(*source);
}

Contents contentsOfSlice(const Node& node, const Dims& source) {
  const auto ranges = rangesOf(node);
  if (!ranges) return std::nullopt;
  View view = View::whole(node.input(0));
  for (const SliceRange& range : *ranges) {
    const SliceExtent extent = extentOf(range, view.sizes[range.axis]);
    if (!extent.first.isConstant() || !extent.count.isConstant()) return std::nullopt;
    view.sizes[range.axis] = extent.count.offset();
    view.first += extent.first.offset() * view.strides[range.axis];
    view.strides[range.axis] *= extent.count.offset() > 1 ? range.step : 0;
  }
  return view.read(source);
}

Contents contentsOfSplit(const Node& node, size_t index, const Dims& source) {
  const auto axis = axisOf(node);
  if (!axis) return std::nullopt;
  View view = View::whole(node.input(0));
  view.sizes = sizesOf(node.output(index));
  for (size_t i = 0; i < index; ++i) {
    const auto size = dimensionOf(node.output(i), *axis).constant();
    if (!size || *size > kMostContents) return std::nullopt;
    view.first += *size * view.strides[*axis];
  }
  return view.read(source);
}

Contents contentsOfTranspose(const Node& node, const Dims& source) {
  const auto permutation = permutationOf(node);
  if (!permutation) return std::nullopt;
  const View whole = View::whole(node.input(0));
  View view;
  for (const int64_t axis : *permutation) {
    view.sizes.push_back(whole.sizes[axis]);
    view.strides.push_back(whole.strides[axis]);
  }
  return view.read(source);
}

Contents contentsOfGather(const Node& node, const Dims& source) {
  const auto axis = axisOf(node);
  const auto indices = contentsOf(node.input(1));
  if (!axis || !indices) return std::nullopt;
  const Sizes sizes = sizesOf(node.input(0));
  const int64_t inner = countOf(std::span(sizes).subspan(*axis + 1));
  Dims result;
  for (auto block = source.begin(); block != source.end(); block += sizes[*axis] * inner) {
    for (const Dim index : *indices) {
      const auto row =
          index.isConstant() ? normalizeAxis(index.offset(), sizes[*axis]) : std::nullopt;
      if (!row) return std::nullopt;
      result.insert(result.end(), block + (*row * inner), block + ((*row + 1) * inner));
    }
  }
  return result;
}

Contents contentsOfConcat(const Node& node) {
  const auto axis = axisOf(node);
  if (!axis) return std::nullopt;
  const Sizes sizes = sizesOf(node.output());
  const int64_t blocks = countOf(std::span(sizes).first(*axis));
  Dims result;
  for (int64_t block = 0; block < blocks; ++block) {
    for (const Use& use : node.operands()) {
      const Contents part = contentsOf(use.value());
      if (!part) return std::nullopt;
      const int64_t length = std::ssize(*part) / blocks;
      result.insert(result.end(), part->begin() + (block * length),
                    part->begin() + ((block + 1) * length));
    }
  }
  return result;
}

Dim decide(bool provenTrue, bool provenFalse) {
  if (provenTrue) return 1;
  return provenFalse ? 0 : Dim();
}

Dim isLess(Dim a, Dim b) { return decide(provablyLessEqual(a + 1, b), provablyLessEqual(b, a)); }

Dim isEqual(Dim a, Dim b) { return decide(a == b, isLess(a, b) == 1 || isLess(b, a) == 1); }

/// Division that rounds toward zero.
Dim truncatedDiv(Dim a, Dim b) {
  if (a.isNonNegative() && b.isNonNegative()) return floorDiv(a, b);
  if (a.upperBound() <= 0 && b.isNonNegative()) return floorDiv(a * -1, b) * -1;
  return exactDiv(a, b);
}

Dim combine(const Node& node, Dim a, Dim b) {
  switch (node.op()) {
    case Op::Add:
    case Op::ReduceSum:
      return a + b;
    case Op::Sub:
      return a - b;
    case Op::Mul:
    case Op::ReduceProd:
      return a * b;
    case Op::Div:
      return truncatedDiv(a, b);
    // ONNX Runtime takes integers through double for fmod, so only the plain form is followed.
    case Op::Mod:
      return node.intAttribute("fmod", 0) == 0 ? a - (b * floorDiv(a, b)) : Dim();
    case Op::Min:
    case Op::ReduceMin:
      return min(a, b);
    case Op::Max:
    case Op::ReduceMax:
      return max(a, b);
    case Op::Equal:
      return isEqual(a, b);
    case Op::Less:
      return isLess(a, b);
    case Op::Greater:
      return isLess(b, a);
    case Op::LessOrEqual:
      return 1 - isLess(b, a);
    case Op::GreaterOrEqual:
      return 1 - isLess(a, b);
    case Op::And:
      return decide(a == 1 && b == 1, a == 0 || b == 0);
    case Op::Or:
      return decide(a == 1 || b == 1, a == 0 && b == 0);
    default:
      return {};
  }
}

Contents contentsOfBroadcast(const Node& node) {
  Contents result = broadcastTo(node.input(0), *node.output());
  for (size_t i = 1; result && i < node.inputCount(); ++i) {
    const Contents next = broadcastTo(node.input(i), *node.output());
    if (!next) return std::nullopt;
    std::ranges::transform(*result, *next, result->begin(),
                           [&](Dim a, Dim b) { return combine(node, a, b); });
  }
  return result;
}

Contents contentsOfWhere(const Node& node) {
  const Contents condition = broadcastTo(node.input(0), *node.output());
  Contents result = broadcastTo(node.input(1), *node.output());
  const Contents otherwise = broadcastTo(node.input(2), *node.output());
  if (!condition || !result || !otherwise) return std::nullopt;
  for (size_t i = 0; i < result->size(); ++i) {
    if ((*condition)[i] == 1 || (*result)[i] == (*otherwise)[i]) continue;
    (*result)[i] = (*condition)[i] == 0 ? (*otherwise)[i] : Dim();
  }
  return result;
}

Contents contentsOfRange(const Node& node, const Dims& start) {
  const auto step = intOf(node.input(2));
  if (!step || start.size() != 1) return std::nullopt;
  Dims result(sizesOf(node.output())[0]);
  for (int64_t i = 0; i < std::ssize(result); ++i) result[i] = start[0] + (Dim(i) * *step);
  return result;
}

Contents contentsOfFill(const Node& node) {
  const auto* fill = node.attribute<TensorPtr>("value");
  const auto values = fill != nullptr ? (*fill)->toInts() : std::nullopt;
  if (!values || values->size() != 1) return std::nullopt;
  return Dims(countOf(sizesOf(node.output())), values->front());
}

template <typename Transform>
Dims mapped(Dims elements, Transform transform) {
  std::ranges::transform(elements, elements.begin(), transform);
  return elements;
}

Contents computeContents(const Node& node, size_t index) {
  using enum Op;
  const Value* x = node.input(0);
  if (node.is(Shape)) return dimensionsReadBy(node);
  if (node.is(Size)) return x->shape() != nullptr ? Contents({product(*x->shape())}) : std::nullopt;
  if (node.is(ConstantOfShape)) return contentsOfFill(node);
  if (node.is(Concat)) return contentsOfConcat(node);
  if (node.is(Where)) return contentsOfWhere(node);
  if (isBroadcasting(node.op())) return contentsOfBroadcast(node);

  Contents source = contentsOf(x);
  if (!source || source->empty()) return std::nullopt;
  switch (node.op()) {
    case Cast:
    case CastLike:
      if (node.output()->dtype() != DType::Bool) return source;
      return mapped(*source, [](Dim element) { return 1 - isEqual(element, 0); });
    case Flatten:
    case Identity:
    case Reshape:
    case Squeeze:
    case Unsqueeze:
      return source;
    case Neg:
      return mapped(*source, [](Dim element) { return element * -1; });
    case Abs:
      return mapped(*source, [](Dim element) { return max(element, element * -1); });
    case Not:
      return mapped(*source, [](Dim element) { return 1 - element; });
    case Expand:
      return broadcastTo(x, *node.output());
    case Gather:
      return contentsOfGather(node, *source);
    case Range:
      return contentsOfRange(node, *source);
    case Slice:
      return contentsOfSlice(node, *source);
    case Split:
      return contentsOfSplit(node, index, *source);
    case Transpose:
      return contentsOfTranspose(node, *source);
    case ReduceMax:
    case ReduceMin:
    case ReduceProd:
    case ReduceSum:
      // One element is right only for a reduction over everything, which the caller checks.
      return Dims{std::accumulate(source->begin() + 1, source->end(), source->front(),
                                  [&](Dim a, Dim b) { return combine(node, a, b); })};
    default:
      return std::nullopt;
  }
}

/// Constants that int32 would wrap. Expressions over dimensions are taken to fit.
bool overflowsInt32(Dim element) {
  using Limits = std::numeric_limits<int32_t>;
  return element.offset() < Limits::min() || element.offset() > Limits::max();
}

}  // namespace

std::optional<Dims> inferContents(const Node& node, size_t index) {
  const Value& output = *node.output(index);
  const DType dtype = output.dtype();
  if (dtype != DType::Int64 && dtype != DType::Int32 && dtype != DType::Bool) return std::nullopt;
  if (output.shape() == nullptr || (index > 0 && !node.is(Op::Split))) return std::nullopt;
  if (!std::ranges::all_of(*output.shape(), &Dim::isConstant)) return std::nullopt;
  const int64_t count = product(*output.shape()).constant().value_or(0);
  if (count < 1 || count > kMostContents) return std::nullopt;

  Contents contents = computeContents(node, index);
  if (!contents || std::ssize(*contents) != count) return std::nullopt;
  if (dtype == DType::Int32) std::ranges::replace_if(*contents, overflowsInt32, Dim());
  if (std::ranges::none_of(*contents, &Dim::isKnown)) return std::nullopt;
  return contents;
}

std::optional<Dims> dimensionsReadBy(const Node& shape) {
  const Dims* dims = shape.input(0)->shape();
  if (dims == nullptr) return std::nullopt;
  const int64_t rank = std::ssize(*dims);
  const auto position = [&](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + rank : index, 0, rank);
  };
  const int64_t start = position(shape.intAttribute("start", 0));
  const int64_t end = std::max(start, position(shape.intAttribute("end", rank)));
  return Dims(dims->begin() + start, dims->begin() + end);
}

}  // namespace onnxopt
