#include "passes/padding/padding_check.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "ir/clone.h"
#include "ir/support/error.h"
#include "passes/measure/comparison.h"
#include "passes/measure/input_roles.h"
#include "passes/padding/embedding.h"
#include "passes/padding/padding.h"
#include "passes/padding/real_tokens.h"

namespace onnxopt::padding {
namespace {

class MarkerRemoval : public IntendedChange {
 public:
  void prepareReference(Model& reference) const override {
    removePaddingMarkers(reference);
    lowerEmbeddings(reference);
  }
  std::unique_ptr<Model> runnableCopy(const Model& candidate) const override {
    return copyWithoutMarkers(candidate);
  }
  void reconcile(const NamedTensors& /*feed*/, NamedTensors& /*expected*/, NamedTensors& /*actual*/,
                 std::vector<std::string>& /*notes*/) const override {}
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

  /// Whether `row` is some tokens, followed by all its padding.
  bool isPaddedOnTheRight(int64_t row) const {
    const auto flags = std::span(flags_).subspan(row * length_, length_);
    return flags.front() != 0 && std::ranges::is_sorted(flags, std::greater());
  }

 private:
  Ints flags_;
  int64_t length_;
};

/// The first sample is padded on the right. The rows of the second have a hole, are padded on the
/// left, and hold a single token.
bool isRealInSample(size_t sample, int64_t row, int64_t position, int64_t length) {
  if (sample == 0) return row % 2 == 1 || position < (length + 1) / 2;
  if (row % 3 == 0) return position != 1;
  return row % 3 == 1 ? position >= length / 2 : position == 0;
}

/// Replaces each number of `tensor` by `change(number, whether its position is to be real)`.
template <typename Change>
void padSample(TensorPtr& tensor, size_t sample, Change change) {
  std::vector<double> numbers = *tensor->toDoubles();
  const int64_t length = tensor->dims().back();
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    numbers[i] = change(numbers[i], isRealInSample(sample, i / length, i % length, length));
  }
  tensor = isFloat(tensor->dtype()) ? Tensor::fromDoubles(tensor->dtype(), tensor->dims(), numbers)
                                    : Tensor::fromInts(tensor->dtype(), tensor->dims(),
                                                       Ints(numbers.begin(), numbers.end()));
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

/// `expected`, with the values of `actual` for the rows in which pooling is likely to read padding.
/// Null unless `actual` is finite, which is all that is promised there.
TensorPtr ignoringIrregularRows(const Tensor& expected, const Tensor& actual,
                                const Occupancy& real) {
  const auto numbers = actual.toDoubles();
  const auto isFinite = [](double number) { return std::isfinite(number); };
  if (!numbers || !std::ranges::all_of(*numbers, isFinite)) return nullptr;
  if (expected.dims() != actual.dims() || expected.dtype() != actual.dtype()) return nullptr;
  const bool hasRows = expected.rank() > 0 && expected.dims().front() == real.rows();
  std::string bytes(expected.bytes()->view());
  const size_t size = hasRows ? bytes.size() / real.rows() : bytes.size();
  for (int64_t row = 0; row < real.rows(); ++row) {
    if (real.isPaddedOnTheRight(row)) continue;
    const size_t start = hasRows ? row * size : 0;
    bytes.replace(start, size, actual.bytes(start, size)->view());
  }
  return Tensor::fromBytes(expected.dtype(), expected.dims(), std::move(bytes));
}

bool matches(const Tensor& expected, const Tensor& actual) {
  return compareTensors(expected, actual, toleranceFor(expected.dtype())).mismatch.empty();
}

void addOnce(std::vector<std::string>& notes, std::string note) {
  if (std::ranges::count(notes, note) == 0) notes.push_back(std::move(note));
}

class RealTokenComparison : public IntendedChange {
 public:
  RealTokenComparison(const Node& embedding, const PaddingSource& source,
                      std::vector<TokenOutput> outputs, const PassOptions& options)
      : probe_(embedding, source),
        source_(source),
        samplesAreGenerated_(options.sampleFiles.empty()),
        isRounded_(options.precision.type.has_value()),
        padsOnlyOnTheRight_(!options.earlyExit.ramps.empty()) {
    for (TokenOutput& output : outputs) layouts_.emplace(std::move(output.name), output.layout);
    findPaddedInputs(embedding.model());
  }

  void adjustSample(NamedTensors& feed, size_t index) const override {
    const auto lead = feed.find(lead_);
    if (lead == feed.end()) return;
    if (padsOnlyOnTheRight_) index = 0;
    if (source_.mask.empty()) {
      const auto pad = static_cast<double>(*source_.padId);
      padSample(lead->second, index, [&](double id, bool real) {
        const double otherThanPad = pad == 0 ? 1 : 0;
        if (!real) return pad;
        return id == pad ? otherThanPad : id;
      });
    }
    for (const std::string& name : masks_) {
      const auto mask = feed.find(name);
      if (mask == feed.end() || mask->second->dims() != lead->second->dims()) continue;
      const bool inverted = name != source_.mask && isInvertedMask(name);
      padSample(mask->second, index, [&](double, bool real) { return real != inverted ? 1 : 0; });
    }
  }

  void reconcile(const NamedTensors& feed, NamedTensors& expected, NamedTensors& actual,
                 std::vector<std::string>& notes) const override {
    const Occupancy real(*probe_.run(feed));
    if (!real.hasPadding()) {
      return addOnce(notes, "a sample has no padding, and so cannot show whether padding leaks");
    }
    if (samplesAreGenerated_) {
      addOnce(notes, fmt::format("the generated samples were padded on the right{}",
                                 padsOnlyOnTheRight_ ? "" : ", on the left and with holes"));
    }
    for (auto& [name, tensor] : expected) {
      // Also for a ramp, which the new model lacks because its exit rule has read it.
      if (const auto layout = layouts_.find(name); layout != layouts_.end()) {
        tensor = zeroedAtPadding(*tensor, layout->second, real);
      }
      const auto other = actual.find(name);
      if (other != actual.end()) reconcileOutput(name, tensor, *other->second, real, notes);
    }
  }

 private:
  /// The input that decides about padding, and the masks that have to agree with it.
  void findPaddedInputs(const Model& model) {
    lead_ = source_.mask;
    for (const Value* input : probe_.inputs()) {
      const bool holdsIds = isInteger(input->dtype()) && input->rank() != 0 &&
                            roleOf(*input).kind == InputRole::Kind::Plain;
      if (lead_.empty() && holdsIds) lead_ = input->name;
    }
    for (const Value* input : model.graph().inputs()) {
      const InputRole role = roleOf(*input);
      const bool mayBeMask = role.kind == InputRole::Kind::Plain && !role.rows &&
                             input->name != lead_ &&
                             (isInteger(input->dtype()) || input->dtype() == DType::Bool);
      if (input->name == source_.mask || role.kind == InputRole::Kind::Mask || mayBeMask) {
        masks_.push_back(input->name);
      }
    }
  }

  void reconcileOutput(const std::string& name, TensorPtr& expected, const Tensor& actual,
                       const Occupancy& real, std::vector<std::string>& notes) const {
    if (matches(*expected, actual)) return;
    const bool isPerToken = layouts_.contains(name);
    const TensorPtr excused = isPerToken ? nullptr : ignoringIrregularRows(*expected, actual, real);
    // A lower precision changes every row, and sets its own limit for that.
    if (isRounded_) {
      if (excused != nullptr && samplesAreGenerated_) expected = excused;
      return;
    }
    if (excused == nullptr || !matches(*excused, actual)) {
      return addOnce(notes, fmt::format("output {} changed on a padded sample: padding leaks into "
                                        "it unless the model masks every padded position",
                                        quote(name)));
    }
    addOnce(notes, fmt::format("output {} reads a padded position in rows that are padded on the "
                               "left, have holes or are empty, and is unspecified there",
                               quote(name)));
    // The user's own samples show that such rows occur, so there the difference stands.
    if (samplesAreGenerated_) expected = excused;
  }

  PaddingProbe probe_;
  PaddingSource source_;
  bool samplesAreGenerated_;
  bool isRounded_;
  /// A ramp that reads a padded position would make rows leave at other ramps.
  bool padsOnlyOnTheRight_;
  std::map<std::string, TokenLayout> layouts_;
  std::string lead_;
  std::vector<std::string> masks_;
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

std::shared_ptr<const IntendedChange> comparingRealTokens(const Node& embedding,
                                                          const PaddingSource& source,
                                                          std::vector<TokenOutput> outputs,
                                                          const PassOptions& options) {
  return std::make_shared<RealTokenComparison>(embedding, source, std::move(outputs), options);
}

}  // namespace onnxopt::padding
