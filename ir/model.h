#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <bitset>
#include "ir/graph.h"

namespace onnxopt {

struct OpsetImport {
  /// The default domain is always "".
  std::string domain;
  int64_t version = 0;
  std::string extras = {};
};

/// A local function. Its body reads no constants of the model: it has Constant nodes instead.
struct Function {
  const OpName* name = nullptr;
  Graph* body = nullptr;
  std::vector<OpsetImport> opsets = {};
  std::vector<std::string> attributeNames = {};
  Attributes attributeDefaults = {};
  std::string extras = {};
};

/// An external data file that the input refers to.
struct ExternalFile {
  /// As written in the model, relative to its folder.
  std::string location;
  /// Null when the data is unavailable.
  std::shared_ptr<const DataFile> file = {};
  /// Why it is unavailable, as a phrase: "is a Git LFS pointer".
  std::string problem = {};
};

/// How much saving tells of the types of inner values, from least to most.
enum class ShapeDetail : uint8_t {
  /// Only the names that keep the sizes of inputs apart.
  Nothing,
  /// Element types, ranks and constant dimensions.
  Constants,
  /// Also the names of dimensions, and expressions over them.
  Everything,
};

/// A whole ONNX model. It owns its graphs, nodes and values, whose addresses are stable.
class Model {
 public:
  Model();
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  Graph& graph() const { return *graph_; }
  /// An empty graph, to become a node's attribute or a function's body.
  Graph& newGraph();
  DimTable& dims() const;

  /// The version of the default domain, or 0 if it is not imported.
  int64_t opset() const { return opset("").value_or(0); }
  std::optional<int64_t> opset(std::string_view domain) const;

  /// Interns an operator. Set `opsets` first: in an opset that we do not know, all are Opaque.
  const OpName& opName(std::string_view domain, std::string_view type,
                       std::string_view overload = {});
  const OpName& opName(Op op);

  /// Once large new tensors fill a memory budget, further ones move to a file in `spillFolder`.
  Value* addConstant(TensorPtr tensor, std::string name = {});
  Value* addSparseConstant(SparseTensorPtr tensor, std::string name);
  /// Erases a constant that nothing reads, which releases its tensor. O(1).
  void eraseConstant(Value& constant);
  /// A snapshot, in order of creation.
  std::vector<Value*> constants() const;

  /// One more than the largest id so far.
  size_t nodeIdLimit() const;
  size_t valueIdLimit() const;
  size_t graphIdLimit() const;

  int64_t irVersion = 0;
  std::vector<OpsetImport> opsets;
  std::vector<Function> functions;
  /// Training graphs refer to values by name and update initializers, so no pass may run.
  bool hasTrainingInfo = false;
  /// See Node::extras.
  std::string extras;

  /// The file that it was loaded from, if any, and the data files that this refers to.
  std::filesystem::path sourcePath;
  std::shared_ptr<const DataFile> sourceFile;
  std::vector<ExternalFile> externalFiles;
  /// Empty for the system's temporary folder.
  std::filesystem::path spillFolder;
  ShapeDetail savedShapes = ShapeDetail::Everything;
  /// The operators that its consumer lacks, by Op. No pass may add them.
  std::bitset<kOpCount> avoidedOps;

 private:
  friend class Graph;
  friend class Node;
  Node& newNode(const OpName& opName);
  Value* newValue(Value::Kind kind);
  static void release(Value& value);
  TensorPtr withinMemoryBudget(TensorPtr tensor);

  struct Storage;
  std::unique_ptr<Storage> storage_;
  Graph* graph_;
};

}  // namespace onnxopt
