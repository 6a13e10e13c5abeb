#include "ir/value.h"

#include "ir/node.h"

namespace onnxopt {
namespace {
const TensorPtr kNoTensor;
}

Use::Use(Node* user, uint32_t index, Value* value) : user_(user), index_(index) { set(value); }

Use::Use(Use&& other) noexcept
    : value_(std::exchange(other.value_, nullptr)),
      next_(other.next_),
      previousLink_(other.previousLink_),
      user_(other.user_),
      index_(other.index_) {
  if (value_ == nullptr) return;
  *previousLink_ = this;
  if (next_ != nullptr) next_->previousLink_ = &next_;
}

void Use::set(Value* value) {
  const uint32_t asOutput = user_->is(Op::Return) ? 1 : 0;
  if (value_ != nullptr) {
    *previousLink_ = next_;
    if (next_ != nullptr) next_->previousLink_ = previousLink_;
    --value_->useCount_;
    value_->outputUseCount_ -= asOutput;
  }
  value_ = value;
  if (value == nullptr) return;
  next_ = std::exchange(value->firstUse_, this);
  if (next_ != nullptr) next_->previousLink_ = &next_;
  previousLink_ = &value->firstUse_;
  ++value->useCount_;
  value->outputUseCount_ += asOutput;
}

Graph* Value::graph() const { return producer_ != nullptr ? &producer_->graph() : inputOf_; }

Node* Value::producerIf(Op op) const {
  return producer_ != nullptr && producer_->is(op) ? producer_ : nullptr;
}

const TensorPtr& Value::constant() const { return isConstant() ? tensor_ : kNoTensor; }

const TensorPtr& Value::defaultValue() const { return isInput() ? tensor_ : kNoTensor; }

void Value::replaceAllUsesWith(Value* replacement) {
  if (replacement == this) return;
  while (firstUse_ != nullptr) firstUse_->set(replacement);
}

}  // namespace onnxopt
