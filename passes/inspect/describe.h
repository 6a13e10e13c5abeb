#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/census.h"
#include "ir/tensor/statistics.h"

// Facts about a model, for people and scripts. Names in them are as the file has them, and not yet
// safe to print.

namespace onnxopt {

/// A graph input or output.
struct Port {
  std::string name;
  std::string type;
  bool hasDefault = false;
};

struct DataFileDescription {
  std::string location;
  /// What the model refers to, which may be less than the file holds.
  uint64_t bytes = 0;
  /// Empty if it is available.
  std::string problem = {};
};

struct ModelDescription {
  std::filesystem::path path;
  int64_t irVersion = 0;
  /// The default domain is "ai.onnx".
  std::map<std::string, int64_t> opsets = {};
  std::vector<Port> inputs = {};
  std::vector<Port> outputs = {};
  OperatorCounts operators = {};
  size_t functions = 0;
  /// The elements of all stored tensors.
  uint64_t parameters = 0;
  uint64_t bytes = 0;
  /// What --strip would remove.
  uint64_t strippableBytes = 0;
  /// With each dynamic dimension at kAssumedDimension.
  double flops = 0;
  std::vector<DataFileDescription> dataFiles = {};
  /// Names of nodes.
  std::vector<std::string> paddingMarkers = {};
  /// Names of outputs.
  std::vector<std::string> exitRamps = {};
  /// What is wrong with it, as sentences that are safe to print.
  std::vector<std::string> warnings = {};
};

/// "float[batch, 32]", or "seq(float)".
std::string typeText(const Type& type);

/// Reads no weights. It strips the model and inlines its functions on the way, so do not save it.
ModelDescription describeModel(Model& model);

struct TensorDescription {
  std::string name;
  std::string type;
  uint64_t elements = 0;
  uint64_t bytes = 0;
  /// Its external data file, or empty if it is inside the model.
  std::string location = {};
  uint64_t offset = 0;
  bool missing = false;
  std::optional<TensorStatistics> statistics = {};

  /// The share of the elements that are known to be zero.
  double sparsity() const {
    return statistics && elements > 0 ? static_cast<double>(statistics->zeros) / elements : 0;
  }
};

/// Throws UsageError if the model stores no tensor of that name.
TensorDescription describeTensor(const Model& model, const std::string& name);

}  // namespace onnxopt
