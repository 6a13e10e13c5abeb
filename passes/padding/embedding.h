#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "ir/model.h"

// An embedding is a Gather of a table's rows, or the ATen node that training exports have in its
// place. Both take the table first and the ids second.

namespace onnxopt::padding {

inline constexpr size_t kIdsOperand = 1;

/// The embedding that `marker` stands before or after, or null, as for a marker on labels.
/// Types must have been inferred.
Node* embeddingMarkedBy(const Node& marker);

/// The embedding of the main graph whose node, table or result is called `name`, or, for an empty
/// name, the one with the largest table. Those of positions come last, as their table may be larger
/// than a small vocabulary's. The graph must be sorted. Null if there is none. Throws
/// UsageError if there is none of that name.
Node* findTokenEmbedding(const Model& model, std::string_view name);

inline constexpr std::string_view kNoEmbedding =
    "found no embedding, which is a Gather from a table of weights; name one with --embedding";

/// What `ids` was before casts, reshapes and markers, all of which keep the order of its elements.
const Value* beforeReshaping(const Value* ids);

/// The number of elements in the table, or 0 if that is not known.
int64_t tableSizeOf(const Node& embedding);

/// The pad id that an ATen embedding states.
std::optional<int64_t> padIdOf(const Node& embedding);

/// "embedding 'name'", for messages. Safe to print.
std::string describeEmbedding(const Node& embedding);

/// A copy of a sorted model, in which one embedding of its main graph is found again.
class ModelCopy {
 public:
  explicit ModelCopy(const Node& embedding);

  Model& model() const { return *model_; }
  Node& embedding() const { return *embedding_; }

 private:
  std::unique_ptr<Model> model_;
  Node* embedding_;
};

/// Turns ATen embeddings into Gather, whose result is the same, and returns how many there were.
size_t lowerEmbeddings(Model& model);

}  // namespace onnxopt::padding
