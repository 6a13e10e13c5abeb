#include "passes/padding/padding_check.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "ir/clone.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/framework/measuring.h"
#include "passes/measure/input_roles.h"
#include "passes/padding/embedding.h"
#include "passes/padding/padding.h"
#include "passes/padding/real_tokens.h"

namespace onnxopt::padding {
namespace {

const TokenLayout kBatchMajor = {AxisPart{0}, AxisPart{1}};

class MarkerRemoval : public IntendedChange {
 public:
  void prepareReference(Model& reference) const override {
    removePaddingMarkers(reference);
    lowerEmbeddings(reference);
  }
  std::unique_ptr<Model> runnableCopy(const Model& candidate) const override {
    return copyWithoutMarkers(candidate);
  }
};

/// Which positions of one sample hold real tokens.
class Occupancy {
 public:
  explicit Occupancy(const Tensor& real)
      : flags_(*real.toInts()), length_(std::max<int64_t>(real.dims().back(), 1)) {}

  int64_t rows() const { return std::ssize(flags_) / length_; }
  int64_t length() const { return length_; }
  bool isReal(int64_t row, int64_t position) const {
    return flags_[(row * length_) + position] != 0;
  }
  bool hasPadding() const { return std::ranges::count(flags_, 0) > 0; }

 private:
  Ints flags_;
  int64_t length_;
};

/// Of each three rows, the first is about half padding, the second has none, and the third has as
/// much as the pattern allows.
bool isRealIn(PaddingPattern pattern, int64_t row, int64_t position, int64_t length) {
  if (row % 3 == 1) return true;
  if (pattern == PaddingPattern::Holes) {
    return position == 0 || position == length - 1 || (row % 3 == 0 && position % 2 == 0);
  }
  const int64_t tokens = row % 3 == 0 ? (length + 1) / 2 : 1;
  return pattern == PaddingPattern::Right ? position < tokens : position >= length - tokens;
}

/// A tensor of `dims` that has `valueAt(its index, whether its position is to be real)`.
template <typename ValueAt>
TensorPtr patterned(DType dtype, const Ints& dims, PaddingPattern pattern, ValueAt valueAt) {
  std::vector<double> numbers(*elementCountOf(dims));
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    const int64_t length = dims.back();
    numbers[i] = valueAt(i, isRealIn(pattern, i / length, i % length, length));
  }
  return isFloat(dtype) ? Tensor::fromDoubles(dtype, dims, numbers)
                        : Tensor::fromInts(dtype, dims, Ints(numbers.begin(), numbers.end()));
}

TensorPtr zeroedAtPadding(const Tensor& tensor, const TokenLayout& layout, const Occupancy& real) {
  const Ints& dims = tensor.dims();
  const auto strideOf = [&](const AxisPart& place, int64_t stepIfShared) {
    const int64_t step = place.step == 1 ? 1 : stepIfShared;
    return step * *elementCountOf(std::span(dims).subspan(place.axis + 1));
  };
  const int64_t positionStride = strideOf(layout.position, real.rows());
  const int64_t rowStride = layout.batch ? strideOf(*layout.batch, real.length()) : 1;
  const int64_t width = bitWidth(tensor.dtype()) / 8;
  std::string bytes(tensor.bytes()->view());
  for (int64_t i = 0; i < tensor.elementCount(); ++i) {
    if (real.isReal(i / rowStride % real.rows(), i / positionStride % real.length())) continue;
    std::fill_n(bytes.begin() + (i * width), width, '\0');
  }
  return Tensor::fromBytes(tensor.dtype(), dims, std::move(bytes));
}

/// Whether `tensor` is [batch, sequence, ...] and zero at padding, as a packed model's outputs are.
bool looksZeroed(const Tensor& tensor, const Occupancy& real) {
  const Ints& dims = tensor.dims();
  return isNumeric(tensor.dtype()) && dims.size() >= 2 && dims[0] == real.rows() &&
         dims[1] == real.length() &&
         zeroedAtPadding(tensor, kBatchMajor, real)->bytes()->view() == tensor.bytes()->view();
}

/// For each axis of `mask`, the axis of `ids` that has the same size or name, if any.
std::map<size_t, size_t> sharedAxesOf(const Value& mask, const Value& ids) {
  std::map<size_t, size_t> shared;
  for (size_t i = 0; i < mask.rank().value_or(0); ++i) {
    const Dim own = asDeclared((*mask.shape())[i]);
    for (size_t j = 0; j < ids.rank().value_or(0); ++j) {
      const Dim other = asDeclared((*ids.shape())[j]);
      const bool isAlike = own == other || (!own.name().empty() && own.name() == other.name());
      if (isAlike && (i == j || !shared.contains(i))) shared[i] = j;
    }
  }
  return shared;
}

void addOnce(std::vector<std::string>& notes, std::string note) {
  if (std::ranges::count(notes, note) == 0) notes.push_back(std::move(note));
}

class RealTokenComparison : public IntendedChange {
 public:
  /// What the new model's per-token outputs must hold at padding.
  enum class AtPadding : uint8_t { Zeros, Anything };

  RealTokenComparison(const Packing& packing, const measure::Runner& runner,
                      PaddingPatterns patterns, AtPadding atPadding)
      : probe_(packing.embedding, packing.source, runner),
        padId_(packing.source.mask.empty() ? packing.source.padId : std::nullopt),
        mask_(packing.source.confirmingMask.value_or(ConfirmingMask{packing.source.mask})),
        patterns_(patterns),
        atPadding_(atPadding) {
    for (const TokenOutput& output : packing.outputs) layouts_.emplace(output.name, output.layout);
    findInputs(packing);
  }

  void adjustSample(NamedTensors& feed, size_t index) const override {
    const PaddingPattern pattern = patterns_[index % patterns_.size()];
    const auto ids = feed.find(ids_);
    if (padId_ && ids != feed.end()) ids->second = paddedIds(*ids->second, pattern);
    const auto mask = feed.find(mask_.name);
    if (mask == feed.end()) return;
    // The model may accept a mask of another size than the ids, which no caller gives.
    Ints dims = mask->second->dims();
    for (const auto& [ofMask, ofIds] : sharedAxes_) {
      if (ids != feed.end()) dims[ofMask] = ids->second->dims()[ofIds];
    }
    mask->second = patterned(mask->second->dtype(), dims, pattern,
                             [&](int64_t, bool real) { return real != mask_.isInverted ? 1 : 0; });
  }

  void reconcile(const NamedTensors& feed, NamedTensors& expected, NamedTensors& actual,
                 std::vector<std::string>& notes) const override {
    const Occupancy real(*probe_.run(feed));
    if (!real.hasPadding()) return addOnce(notes, "a sample has no padding");
    for (auto& [name, tensor] : expected) {
      // The new model lacks a ramp that its exit rule has read.
      const auto other = actual.find(name);
      const bool mayDiffer = atPadding_ == AtPadding::Anything && other != actual.end() &&
                             other->second->dims() == tensor->dims() &&
                             other->second->dtype() == tensor->dtype();
      if (const auto layout = layouts_.find(name); layout != layouts_.end()) {
        tensor = zeroedAtPadding(*tensor, layout->second, real);
        if (mayDiffer) other->second = zeroedAtPadding(*other->second, layout->second, real);
      } else if (mayDiffer && looksZeroed(*other->second, real)) {
        // Tokens can be followed further in a simplified graph than in the original.
        tensor = zeroedAtPadding(*tensor, kBatchMajor, real);
      }
    }
  }

 private:
  void findInputs(const Packing& packing) {
    const Value* given = beforeReshaping(packing.embedding.input(kIdsOperand));
    if (given->producer() == nullptr) ids_ = given->name;
    for (const Value* input : probe_.inputs()) {
      const bool holdsIds = isInteger(input->dtype()) && input->rank() != 0 &&
                            roleOf(*input).kind == InputRole::Kind::Plain;
      if (ids_.empty() && holdsIds && input->name != mask_.name) ids_ = input->name;
    }
    const Value* ids = findInput(packing.embedding.model(), ids_);
    const Value* mask = findInput(packing.embedding.model(), mask_.name);
    if (ids != nullptr && mask != nullptr) sharedAxes_ = sharedAxesOf(*mask, *ids);
  }

  /// Where a mask decides, the very last token has the pad id and may yet be real, as in GPT-2.
  TensorPtr paddedIds(const Tensor& ids, PaddingPattern pattern) const {
    const Ints numbers = *ids.toInts();
    return patterned(ids.dtype(), ids.dims(), pattern, [&](int64_t i, bool real) {
      const bool endsText = !mask_.name.empty() && i + 1 == std::ssize(numbers);
      const int64_t otherThanPad = *padId_ == 0 ? 1 : 0;
      const int64_t token = numbers[i] == *padId_ ? otherThanPad : numbers[i];
      return static_cast<double>(real && !endsText ? token : *padId_);
    });
  }

  PaddingProbe probe_;
  /// Absent if the mask alone decides.
  std::optional<int64_t> padId_;
  /// Its name is empty if the pad id alone decides.
  ConfirmingMask mask_;
  PaddingPatterns patterns_;
  AtPadding atPadding_;
  std::map<std::string, TokenLayout> layouts_;
  /// The input that holds the ids.
  std::string ids_;
  /// The axis of the ids that goes with each of the mask's.
  std::map<size_t, size_t> sharedAxes_;
};

}  // namespace

std::unique_ptr<Model> copyWithoutMarkers(const Model& model) {
  auto copy = cloneModel(model);
  const size_t removed = removePaddingMarkers(*copy);
  return removed + lowerEmbeddings(*copy) > 0 ? std::move(copy) : nullptr;
}

std::shared_ptr<const IntendedChange> ignoringMarkers() {
  return std::make_shared<MarkerRemoval>();
}

std::shared_ptr<const IntendedChange> comparingRealTokens(const Packing& packing,
                                                          const measure::Runner& runner,
                                                          PaddingPatterns patterns) {
  return std::make_shared<RealTokenComparison>(packing, runner, patterns,
                                               RealTokenComparison::AtPadding::Zeros);
}

std::shared_ptr<const IntendedChange> ignoringPadding(const Model& original,
                                                      const PassOptions& options) {
  const std::unique_ptr<Model> model = cloneModel(original);
  removePaddingMarkers(*model);
  lowerEmbeddings(*model);
  liftConstantNodes(model->graph());
  inferTypes(*model);
  Node* embedding = findTokenEmbedding(*model, options.padding.embedding);
  if (embedding == nullptr) throw UsageError(std::string(kNoEmbedding));
  PassReport ignoredWarnings;
  const PaddingSource source = resolveSource(*embedding, {}, options.padding, ignoredWarnings);
  if (const std::string problem = problemWithShapes(*embedding, source); !problem.empty()) {
    throw UsageError(
        fmt::format("cannot find the padding of {}: {}", describeEmbedding(*embedding), problem));
  }
  return std::make_shared<RealTokenComparison>(
      Packing(*embedding, source, {}), runnerOf(options),
      PaddingPatterns{PaddingPattern::Right, PaddingPattern::Left},
      RealTokenComparison::AtPadding::Anything);
}

}  // namespace onnxopt::padding
