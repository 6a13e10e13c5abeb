#include "ir/shape/requirements.h"

#include <algorithm>

#include "ir/model.h"
#include "ir/ops/operands.h"
#include "ir/shape/native_shapes.h"
#include "ir/shape/reshape.h"
#include "ir/shape/window_shapes.h"

namespace onnxopt {
namespace {

class Requirements {
 public:
  explicit Requirements(DimTable& dims) : dims_(dims) {}

  bool learnFrom(const Node& node) {
    switch (node.op()) {
      case Op::AveragePool:
      case Op::MaxPool:
        nonZero(nonZeroRequirementsOfPool(node));
        break;
      case Op::Concat:
        ofConcat(node);
        break;
      case Op::Gather:
        ofGather(node);
        break;
      case Op::Gemm:
        equal(dimensionOf(node.input(0), node.intAttribute("transA", 0) != 0 ? 0 : 1),
              dimensionOf(node.input(1), node.intAttribute("transB", 0) != 0 ? 1 : 0));
        break;
      case Op::MatMul:
      case Op::MatMulInteger:
      case Op::QLinearMatMul:
        ofMatMul(node.input(0), node.input(weightIndex(node.op())));
        break;
      case Op::Reshape:
        nonZero(nonZeroRequirementsOf(node));
        sameElementCount(node.input(0), node.output());
        break;
      default:
        if (isBroadcasting(node.op())) ofBroadcast(node);
    }
    return learned_;
  }

 private:
  void equal(Dim a, Dim b) { learned_ |= dims_.assumeEqual(a, b); }

  void nonZero(const Dims& dims) {
    for (const Dim dim : dims) learned_ |= dims_.assumeNonZero(dim);
  }

  void ofMatMul(const Value* left, const Value* right) {
    if (right != nullptr)
      equal(dimensionOf(left, -1), dimensionOf(right, right->rank() == 1 ? 0 : -2));
  }

  void ofGather(const Node& gather) {
    const auto axis = axisOf(gather);
    const Dims* result = gather.output() != nullptr ? gather.output()->shape() : nullptr;
    if (axis && result != nullptr && product(*result).isPositive())
      nonZero({dimensionOf(gather.input(0), *axis)});
  }

  /// An operand's size is 1 or the result's, and a multiple of that is 1 only if both are.
  void ofBroadcast(const Node& node) {
    for (const Use& use : node.operands()) {
      for (int64_t axis = -static_cast<int64_t>(use.value()->rank().value_or(0)); axis < 0;
           ++axis) {
        const Dim own = dimensionOf(use.value(), axis);
        if (own.isConstant()) continue;
        const Dim result = dimensionOf(node.output(), axis);
        if (own != result && !result.isConstant() && exactDiv(own, result).isNonNegative())
          equal(own, result);
      }
    }
  }

  void ofConcat(const Node& concat) {
    const auto axis = axisOf(concat);
    if (!axis || concat.output() == nullptr || concat.output()->shape() == nullptr) return;
    const Dims& result = *concat.output()->shape();
    for (const Use& part : concat.operands()) {
      if (!alwaysAppends(*part.value(), *axis)) continue;
      for (size_t i = 0; i < result.size(); ++i) {
        if (i != *axis) equal(dimensionOf(part.value(), i), result[i]);
      }
    }
  }

  void sameElementCount(const Value* a, const Value* b) {
    if (a == nullptr || b == nullptr || a->shape() == nullptr || b->shape() == nullptr) return;
    // A sum such as `past + new` could not be cancelled once it is multiplied out.
    Dims left;
    Dims right = *b->shape();
    for (const Dim dim : *a->shape()) {
      const auto twin = dim.isPositive() ? std::ranges::find(right, dim) : right.end();
      if (twin != right.end()) {
        right.erase(twin);
      } else {
        left.push_back(dim);
      }
    }
    equal(product(left), product(right));
  }

  DimTable& dims_;
  bool learned_ = false;
};

}  // namespace

bool assumeSuccess(const Node& node) { return Requirements(node.model().dims()).learnFrom(node); }

}  // namespace onnxopt
