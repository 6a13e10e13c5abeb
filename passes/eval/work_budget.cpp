#include "passes/eval/work_budget.h"

#include "ir/model.h"

namespace onnxopt {

WorkBudget WorkBudget::forModel(const Model& model, uint64_t foldLimit) {
  constexpr WorkBudget kFree{.steps = 40'000, .bytes = 512U << 20U};
  constexpr uint64_t kBytesPerByte = 16;
  constexpr uint64_t kBytesPerStep = 16U << 10U;
  constexpr uint64_t kHuge = uint64_t{1} << 56U;
  uint64_t stored = std::min(foldLimit, kHuge);
  for (const Value* constant : model.constants()) {
    const TensorPtr& tensor = constant->constant();
    if (tensor != nullptr && !tensor->isMissing())
      stored = std::min(stored + tensor->byteSize(), kHuge);
  }
  return {kFree.steps + (stored / kBytesPerStep), kFree.bytes + (kBytesPerByte * stored)};
}

}  // namespace onnxopt
