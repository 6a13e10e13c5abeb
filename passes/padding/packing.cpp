#include "passes/padding/packing.h"

#include <utility>

#include "ir/ops/operands.h"
#include "passes/padding/embedding.h"
#include "passes/padding/mask_search.h"

namespace onnxopt::padding {

std::string problemWithShapes(const Node& embedding, const PaddingSource& source) {
  const Value* table = embedding.input(0);
  const Value* ids = embedding.input(kIdsOperand);
  if ((ids->rank() != 1 && ids->rank() != 2) || dimensionOf(ids, -1) == 1) {
    return "its ids are not known to be [batch, sequence] or [sequence]";
  }
  const bool isTable = table->rank() == 2 && axisOf(embedding) == 0 &&
                       areFixed(std::span(*table->shape()).last(1)) && isNumeric(table->dtype());
  if (!isTable) return "its table is not known to hold numbers in rows of a fixed width";
  return source.mask.empty() ? "" : problemWithMask(embedding, source.mask);
}

Packing::Packing(Node& embedding, const PaddingSource& given, std::string loopObjection)
    : embedding(embedding),
      assumptions(embedding.model(), *embedding.input(kIdsOperand)),
      layouts(embedding),
      source(withConfirmingMask(embedding, layouts, given)),
      indicators(findIndicators(embedding, source)),
      outputs(layouts.tokenOutputs()),
      flow(followPadding(embedding, layouts, indicators, outputs)),
      attentionObstacle(std::move(loopObjection)),
      plans(planPacking(embedding, layouts, attentionObstacle.empty() ? &indicators : nullptr,
                        attentionObstacle)) {}

}  // namespace onnxopt::padding
