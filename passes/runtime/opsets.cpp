#include "passes/runtime/opsets.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <utility>

#include "ir/ops/redefinitions.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"

namespace onnxopt {
namespace {

/// What later IR versions add are element types, which the runtime judges one by one.
constexpr int64_t kPlainIrVersion = 10;

/// The oldest version of a domain in which each of its nodes has the definition that it has now.
int64_t oldestEquivalent(const Model& model, const OpsetImport& opset) {
  const auto& known = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  const auto range = known.find(opset.domain);
  if (range == known.end() || opset.version > range->second.second) return opset.version;
  int64_t oldest = 1;
  forEachNode(model.graph(), [&](const Node& node) {
    if (node.opName().domain != opset.domain) return;
    const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(
        node.opName().type, static_cast<int>(opset.version), opset.domain);
    oldest = std::max(oldest, schema != nullptr ? schema->SinceVersion() : opset.version);
  });
  return oldest;
}

/// For the opsets of which libonnx has no schemas. Returns whether the one before means the same.
bool stampPrevious(Model& model) {
  const int64_t opset = model.opset();
  if (opset <= kNewestSchemaOpset || opset > kNewestOpset) return false;
  inferTypes(model);
  const auto differs = [&](const Node& node) { return isRedefinedBetween(node, opset, opset - 1); };
  if (anyNode(model.graph(), differs)) return false;
  for (OpsetImport& imported : model.opsets) {
    if (imported.domain.empty()) --imported.version;
  }
  return true;
}

/// Returns whether anything changed.
bool stampOlder(Model& model) {
  bool changed = model.irVersion > kPlainIrVersion;
  model.irVersion = std::min(model.irVersion, kPlainIrVersion);
  if (!model.functions.empty()) return changed;
  if (stampPrevious(model)) return true;
  for (OpsetImport& opset : model.opsets) {
    const int64_t oldest = oldestEquivalent(model, opset);
    if (std::exchange(opset.version, oldest) != oldest) changed = true;
  }
  return changed;
}

}  // namespace

std::unique_ptr<RuntimeSession> loadInRuntime(Model& model, RuntimeSession::Purpose purpose,
                                              const SessionOptions& options) {
  while (true) {
    try {
      return std::make_unique<RuntimeSession>(model, purpose, options);
    } catch (const RuntimeRefusal&) {
      if (!stampOlder(model)) throw;
    }
  }
}

}  // namespace onnxopt
