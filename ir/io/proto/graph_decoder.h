#pragma once

#include <absl/container/flat_hash_map.h>

#include <string_view>

#include "ir/io/external_files.h"
#include "ir/io/proto/wire_reader.h"
#include "ir/model.h"

namespace onnxopt::io {

/// Fills one graph, and resolves its names. Its methods throw Error.
///
/// Every name is defined before any is looked up, so nodes and fields may come in any order.
class GraphDecoder {
 public:
  /// `outer` is the decoder of the enclosing graph, or null.
  GraphDecoder(Graph& graph, ExternalFiles& files, const GraphDecoder* outer = nullptr);

  /// Fills the graph from a GraphProto.
  void decodeGraph(const Message& message);
  /// From the inputs, nodes, outputs and value_info of a FunctionProto.
  void decodeFunctionBody(const Message& message);
  /// An attribute whose subgraphs may read the values of this graph.
  Attribute decodeAttribute(const Message& message) const;

 private:
  void decodeInputs(const Message& message);
  template <typename Initializer>
  void defineInitializer(std::string_view name, Initializer tensor);
  void decodeNodes(const Message& message, Tag tag);
  Node& createNode(const Message& message);
  /// With `localOnly`, it gives up at an operand that this graph has not defined so far.
  bool completeNode(const Message& message, Node& node, bool localOnly) const;
  void decodeValueInfos(const Message& message, Tag tag);
  void addOutput(std::string_view name, Annotation annotation);

  void define(std::string_view name, Value* value);
  Value* findLocal(std::string_view name) const;
  Value* find(std::string_view name) const;

  Graph& graph_;
  Model& model_;
  ExternalFiles& files_;
  const GraphDecoder* outer_;
  int depth_;
  bool isInFunction_;
  absl::flat_hash_map<std::string_view, Value*> values_;
};

}  // namespace onnxopt::io
