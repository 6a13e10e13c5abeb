#include "passes/padding/mask_search.h"

#include <algorithm>

#include "passes/measure/input_roles.h"
#include "passes/padding/embedding.h"
#include "passes/padding/padding_flow.h"

namespace onnxopt::padding {
namespace {

/// Each takes a walk over the graph.
constexpr size_t kMostCandidates = 8;

using Candidate = std::optional<ConfirmingMask>;

/// The likeliest first: masks by name, or else none at all, and then any input that might be one.
std::vector<Candidate> candidatesFor(const Node& embedding) {
  const Value* ids = embedding.input(kIdsOperand);
  std::vector<Candidate> named;
  std::vector<Candidate> others;
  for (const Value* input : embedding.graph().inputs()) {
    if (input == beforeReshaping(ids) || !isNumeric(input->dtype()) || !linesUp(*input, *ids)) {
      continue;
    }
    const InputRole role = roleOf(*input);
    // PyTorch's key_padding_mask is true at padding.
    const bool isInverted = mentions(input->name, "key_padding");
    if (role.kind == InputRole::Kind::Mask) {
      const bool isUsual = input->name == "attention_mask";
      named.insert(isUsual ? named.begin() : named.end(), ConfirmingMask{input->name, isInverted});
    } else if (role.kind == InputRole::Kind::Plain && !role.rows) {
      others.emplace_back(ConfirmingMask{input->name, isInverted});
    } else {
      continue;
    }
    if (!isFloat(input->dtype())) others.emplace_back(ConfirmingMask{input->name, !isInverted});
  }
  if (named.empty()) named.emplace_back();
  named.insert(named.end(), others.begin(), others.end());
  named.resize(std::min(named.size(), kMostCandidates));
  return named;
}

}  // namespace

// Names are only hints, so the first candidate wins that the graph shows to hide the padding.
PaddingSource withConfirmingMask(const Node& embedding, const TokenLayouts& layouts,
                                 PaddingSource source) {
  if (!source.mask.empty()) return source;
  const std::vector<Candidate> candidates = candidatesFor(embedding);
  const std::vector<TokenOutput> outputs = layouts.tokenOutputs();
  for (const Candidate& candidate : candidates) {
    source.confirmingMask = candidate;
    const PaddingIndicators indicators = findIndicators(embedding, source);
    if (followPadding(embedding, layouts, indicators, outputs).leak.empty()) return source;
  }
  source.confirmingMask = candidates.front();
  return source;
}

const Value* findLikelyMask(const Node& embedding) {
  for (const Value* input : embedding.graph().inputs()) {
    const bool isNamedSo = mentions(input->name, "mask") && !mentions(input->name, "encoder");
    if (isNamedSo && input != beforeReshaping(embedding.input(kIdsOperand)) &&
        problemWithMask(embedding, input->name).empty()) {
      return input;
    }
  }
  return nullptr;
}

}  // namespace onnxopt::padding
