#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/io/samples/samples.h"
#include "passes/framework/options.h"
#include "passes/framework/pass.h"

// Small text encoders for the padding tests. Their weights are graph inputs, which `feedFor` fills.

namespace onnxopt::testing {

/// Rows of ids, in which 0 is padding. One without rows is three positions wide.
using Batch = std::vector<Ints>;

inline const Batch kRightPadded = {{3, 7, 1, 9, 4}, {5, 2, 0, 0, 0}, {8, 0, 0, 0, 0}};
inline const Batch kScattered = {{0, 0, 6, 2}, {4, 0, 0, 11}};
inline const Batch kDense = {{1, 2, 3}, {4, 5, 6}};
inline const Batch kWithEmptyRow = {{0, 0, 0}, {7, 3, 0}};
inline const Batch kAllPadding = {{0, 0, 0}, {0, 0, 0}};

struct Encoder {
  /// Reads `h`, the embedded ids of width 4, and `mask`. May read the weights `w` and `v` [4, 4],
  /// `bias` [4] and `places` [16, 4], and the constants that encoders.cpp lists.
  std::string body;
  std::string outputs = "float[B, S, 4] y";
  int opset = 17;
  std::string inputs = "int64[B, S] ids, int64[B, S] mask";
  std::string embedding = "[words] h = Gather(table, ids)";

  std::unique_ptr<Model> parse() const;
};

/// Masked attention with two heads and a residual, from `h` to `y`. `masking` makes `masked` of
/// `scores` and of `visible`, which is true at real keys.
std::string attentionLayer(
    const std::string& masking =
        "penalty = Where(visible, zero, low)  masked = Add(scores, penalty)");

/// Marks without measuring, and then runs `passes`.
PassOptions markingOptions(std::vector<std::string> passes = {"default"});

NamedTensors feedFor(const Model& model, const Batch& batch);

/// Runs both models. An output called y is [batch, sequence, ...], and must be zero at padding.
void requireSameResults(Model& original, Model& packed, const std::vector<Batch>& batches);

/// Writes `ids` and `mask` as a test_data_set folder.
void writeSample(const std::filesystem::path& folder, const Batch& batch);

/// Whether the node called `name` works on a number of rows that depends on the data.
bool isPacked(const Model& model, std::string_view name);

size_t countNodes(const Model& model, std::string_view type);

bool anyContains(const std::vector<std::string>& lines, std::string_view part);

}  // namespace onnxopt::testing
