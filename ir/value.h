#pragma once

#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <string>

#include "ir/ops/op.h"
#include "ir/tensor/tensor.h"
#include "ir/type.h"

namespace onnxopt {

class Graph;
class Node;
class Value;

/// One operand of a node, and a link in its value's list of uses. A capture from a subgraph is an
/// ordinary use, and so is a graph output, whose user is the graph's Return node.
class Use {
 public:
  Use(Node* user, uint32_t index, Value* value);
  Use(Use&& other) noexcept;
  Use& operator=(Use&&) = delete;
  ~Use() = default;

  /// Null for an optional input that is left out.
  Value* value() const { return value_; }
  Node& user() const { return *user_; }
  size_t index() const { return index_; }

  /// O(1).
  void set(Value* value);

  class Iterator {
   public:
    using value_type = Use;
    using difference_type = std::ptrdiff_t;
    explicit Iterator(Use* use = nullptr) : use_(use) {}
    Use& operator*() const { return *use_; }
    Iterator& operator++() {
      use_ = use_->next_;
      return *this;
    }
    Iterator operator++(int) { return std::exchange(*this, Iterator(use_->next_)); }
    bool operator==(const Iterator&) const = default;

   private:
    Use* use_;
  };
  struct Range {
    Use* first;
    Iterator begin() const { return Iterator(first); }
    static Iterator end() { return Iterator(); }
  };

 private:
  Value* value_ = nullptr;
  Use* next_ = nullptr;
  Use** previousLink_ = nullptr;
  Node* user_;
  uint32_t index_;
};

/// A graph input, a node's result, or a constant. Created by Model, and never moved.
class Value {
 public:
  enum class Kind : uint8_t {
    Input,
    Result,
    /// An initializer that no caller can override. It belongs to the model, and any graph may read
    /// it: saving puts it into the innermost graph that encloses its readers.
    Constant,
    Erased,
  };

  Value(uint32_t id, Kind kind) : id_(id), kind_(kind) {}
  Value(const Value&) = delete;
  Value& operator=(const Value&) = delete;
  ~Value() = default;

  /// Dense within the model, in order of creation. Index side tables with it.
  uint32_t id() const { return id_; }
  Kind kind() const { return kind_; }
  bool isInput() const { return kind_ == Kind::Input; }
  bool isConstant() const { return kind_ == Kind::Constant; }

  /// The graph that defines it. Null for a constant.
  Graph* graph() const;
  /// Null unless it is a Result.
  Node* producer() const { return producer_; }
  Node* producerIf(Op op) const;
  /// Its position among its producer's outputs.
  size_t index() const { return index_; }

  /// A dense constant's tensor, whose data may be missing. Null for anything else.
  const TensorPtr& constant() const;
  /// What an input holds when the caller does not feed it. Never a constant.
  const TensorPtr& defaultValue() const;
  /// A sparse initializer's tensor: a Constant, or the default of an Input.
  const SparseTensorPtr& sparse() const { return sparse_; }
  void setDefaultValue(TensorPtr tensor) { tensor_ = std::move(tensor); }
  void setSparse(SparseTensorPtr tensor) { sparse_ = std::move(tensor); }

  /// Has saving put a constant into the main graph, even if only a subgraph reads it.
  void keepInMainGraph() { staysInMainGraph_ = true; }
  bool staysInMainGraph() const { return staysInMainGraph_; }

  /// Newest first. An edit of the current use ends the walk.
  Use::Range uses() const { return {firstUse_}; }
  size_t useCount() const { return useCount_; }
  bool isUnused() const { return useCount_ == 0; }
  bool hasOneUse() const { return useCount_ == 1; }
  bool isGraphOutput() const { return outputUseCount_ > 0; }
  /// The node that holds its only use, which may be a Return, or null.
  Node* soleUser() const { return hasOneUse() ? &firstUse_->user() : nullptr; }
  /// O(its uses).
  void replaceAllUsesWith(Value* replacement);

  DType dtype() const { return type.dtype; }
  /// Null when the rank is unknown. After inference each dimension is known, if only as a symbol.
  const Dims* shape() const { return type.shape ? &*type.shape : nullptr; }
  std::optional<size_t> rank() const {
    return type.shape ? std::optional(type.shape->size()) : std::nullopt;
  }

  /// The name to save it under. Saving makes up another if it is empty or already in use, except
  /// for an input of the main graph.
  std::string name;
  /// The file's annotation until inference runs, and the derived type from then on.
  Type type;
  /// Inference's knowledge of the elements of a small integer or bool tensor that is not a
  /// constant. Read it through contentsOf.
  std::unique_ptr<const Dims> contents;
  /// What the file says about it, or null. An input is saved with this, a result with `type`.
  std::unique_ptr<Annotation> declared;

 private:
  friend class Graph;
  friend class Model;
  friend class Node;
  friend class Use;

  uint32_t id_;
  uint32_t index_ = 0;
  uint32_t useCount_ = 0;
  uint32_t outputUseCount_ = 0;
  Kind kind_;
  bool staysInMainGraph_ = false;
  Use* firstUse_ = nullptr;
  Node* producer_ = nullptr;
  Graph* inputOf_ = nullptr;
  TensorPtr tensor_;
  SparseTensorPtr sparse_;
};

/// A short list of values. Null stands for an optional input that is left out.
using Values = absl::InlinedVector<Value*, 4>;

}  // namespace onnxopt
