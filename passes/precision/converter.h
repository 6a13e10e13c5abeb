#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "passes/framework/pass.h"
#include "passes/precision/holds.h"

namespace onnxopt::precision {

/// Nodes that are converted or kept together, because they read one weight.
struct Layer {
  std::vector<const Node*> nodes;
  /// Null for a product of two activations.
  const Value* weight = nullptr;
  /// What keeping it in float adds to the file.
  uint64_t cost = 0;
};

/// Told how much of a long task is done.
using Progress = std::function<void(uint64_t done, uint64_t total)>;

/// Takes models, which are sorted and typed, to one precision. It remembers the weights that it has
/// rounded, so that converting a Draft again and again costs little.
class Converter {
 public:
  virtual ~Converter() = default;

  /// What convert would change. With all of them held, it changes nothing.
  virtual std::vector<Layer> layersOf(const Model& model, const Holds& holds) = 0;
  /// Returns the number of changes. Throws UsageError if the opset is too old.
  virtual size_t convert(Model& model, const Holds& holds, PassReport& report,
                         const Progress& progress) = 0;
};

/// Throws a UsageError that names the option to use, unless the model has `opset`.
void requireOpset(const Model& model, int64_t opset, std::string_view precision);

/// Warns that `weights`, whose data is missing or not finite, stay in float.
void warnOfUnusableWeights(std::span<const Value* const> weights, PassReport& report);

}  // namespace onnxopt::precision
