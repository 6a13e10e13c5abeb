#pragma once

#include <optional>
#include <span>
#include <vector>

#include "passes/measure/output_kinds.h"
#include "passes/measure/row_matching.h"

namespace onnxopt::measure {

/// How far an output is from what it should be, over all the samples that were added.
class Deviation {
 public:
  explicit Deviation(OutputKind kind = {}) : kind_(kind) {}

  /// Elements that are the same infinity, or both NaN, do not count. Any other that is not finite,
  /// and another type or shape, make the error infinite.
  void add(const Tensor& expected, const Tensor& actual);

  /// The error as users meet it. For floats it is the largest relative L2 error of any reading:
  /// the whole without masked elements, each part that has a scale of its own, and centred logits.
  /// For labels, and for selected items that only one side has, it is the share that differ.
  double error() const;
  /// |actual - expected| / |expected| over all elements, in the L2 norm.
  double plainError() const;
  /// The cosine of the angle between the two, without masked elements.
  double cosine() const;
  /// The share of rows, along the last axis, whose largest element is in the same place. Absent if
  /// no row had two elements.
  std::optional<double> top1Agreement() const;

  /// Sums over some of the elements.
  struct Sums {
    double count = 0;
    double squares = 0;
    double errorSquares = 0;
    /// Whether all the elements lie between 0 and 1.
    bool areProbabilities = true;

    void add(double expected, double error);
    Sums& operator+=(const Sums& more);
    double relativeError() const;
  };

 private:
  struct Share {
    double part = 0;
    double whole = 0;
    double value() const { return whole > 0 ? part / whole : 0; }
  };

  void addNumbers(const Numbers& expected, const Numbers& actual, bool areLabels);
  void addRow(std::span<const double> expected, std::span<const double> actual, size_t index,
              const Ints& dims);
  void keepAxesOfSize(const Ints& dims);

  OutputKind kind_;
  bool isComparable_ = true;
  Sums unmasked_;
  Sums masked_;
  Sums centred_;
  /// By axis and index. Empty for an axis that is very long, or whose size has varied.
  std::optional<std::vector<std::vector<Sums>>> slices_;
  double actualSquares_ = 0;
  double products_ = 0;
  Share otherLabels_;
  Share unmatchedItems_;
  Share agreeingRows_;
};

}  // namespace onnxopt::measure
