#include "passes/runtime/opsets.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <utility>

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

/// Returns whether anything changed.
bool stampOlder(Model& model) {
  bool changed = model.irVersion > kPlainIrVersion;
  model.irVersion = std::min(model.irVersion, kPlainIrVersion);
  if (!model.functions.empty()) return changed;
  for (OpsetImport& opset : model.opsets) {
    const int64_t oldest = oldestEquivalent(model, opset);
    if (std::exchange(opset.version, oldest) != oldest) changed = true;
  }
  return changed;
}

}  // namespace

std::unique_ptr<RuntimeSession> loadInRuntime(Model& model, RuntimeSession::Purpose purpose,
                                              const SessionOptions& options) {
  try {
    return std::make_unique<RuntimeSession>(model, purpose, options);
  } catch (const RuntimeRefusal&) {
    if (!stampOlder(model)) throw;
  }
  return std::make_unique<RuntimeSession>(model, purpose, options);
}

}  // namespace onnxopt
