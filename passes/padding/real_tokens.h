#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "ir/builder/builder.h"
#include "ir/io/samples/samples.h"
#include "passes/framework/options.h"
#include "passes/measure/runner.h"
#include "passes/padding/marker.h"

namespace onnxopt {
struct PassReport;
}  // namespace onnxopt

namespace onnxopt::padding {

/// The graph input called `name`, or null.
Value* findInput(const Model& model, const std::string& name);

/// What the model says about the padding of `embedding`, completed by `options`: their mask goes
/// first, and their pad id last. Throws UsageError if what it takes from them does not fit.
PaddingSource resolveSource(const Node& embedding, PaddingSource stated,
                            const PaddingOptions& options, PassReport& report);

/// Why the input called `mask` cannot tell where `embedding` has padding, or empty if it can.
std::string problemWithMask(const Node& embedding, const std::string& mask);

/// A bool tensor in the shape of `ids` that is true at real tokens. `source` must be usable.
Value* buildRealTokens(Builder& builder, Value* ids, const PaddingSource& source);

/// A bool tensor that is true where the confirming mask of `source` shows a real token.
Value* buildConfirmedTokens(Builder& builder, const PaddingSource& source);

/// Whether `input` has an element for each of `ids`, in the same order.
bool linesUp(const Value& input, const Value& ids);

/// A tensor in the shape of the ids that shows which tokens are padding.
struct PaddingIndicator {
  const Value* value;
  int64_t atPadding;
  /// Whether it has that number nowhere else. Otherwise real tokens may have it too.
  bool decides;
  bool isIntegerMask = false;
};
using PaddingIndicators = std::vector<PaddingIndicator>;

/// The mask that `source` names, or else the ids and their confirming mask.
PaddingIndicators findIndicators(const Node& embedding, const PaddingSource& source);

/// The part of a model that decides which of an embedding's tokens are real. It needs neither the
/// weights nor the inputs that only the rest reads.
class PaddingProbe {
 public:
  /// Takes a snapshot of the model, which must be sorted.
  PaddingProbe(const Node& embedding, const PaddingSource& source, measure::Runner runner);
  PaddingProbe(const PaddingProbe&) = delete;
  PaddingProbe& operator=(const PaddingProbe&) = delete;
  ~PaddingProbe();

  std::span<Value* const> inputs() const { return model_->graph().inputs(); }

  /// What buildRealTokens gives for `feed`. Starts the runtime on first need. Throws Error.
  TensorPtr run(const NamedTensors& feed) const;

 private:
  std::unique_ptr<Model> model_;
  measure::Runner runner_;
  mutable std::unique_ptr<IsolatedSession> session_;
};

}  // namespace onnxopt::padding
