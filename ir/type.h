#pragma once

#include <memory>
#include <optional>
#include <string>

#include "ir/dim.h"
#include "ir/tensor/dtype.h"

namespace onnxopt {

/// What is known about a value's type. The default is nothing at all.
struct Type {
  /// Undefined unless the value is known to be a dense tensor.
  DType dtype = DType::Undefined;
  /// Absent when the rank is unknown.
  std::optional<Dims> shape = {};
  /// For a sequence, map, optional, sparse or opaque value: its serialized TypeProto.
  std::shared_ptr<const std::string> composite = {};

  bool isTensor() const { return dtype != DType::Undefined; }
  bool isKnown() const { return isTensor() || composite != nullptr; }
};

/// "float[batch, 32]"
std::string toString(const Type& type);

/// A ValueInfoProto as the file has it, apart from the name.
struct Annotation {
  Type type = {};
  /// The serialized TypeProto, for what `type` leaves out: denotations, negative dimensions,
  /// unknown fields. Saving writes it with the known parts of `type` laid over it.
  std::string typeProto = {};
  /// See Node::extras.
  std::string extras = {};
};

}  // namespace onnxopt
