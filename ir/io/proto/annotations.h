#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <string>
#include <string_view>

#include "ir/io/proto/wire_reader.h"
#include "ir/io/proto/wire_writer.h"
#include "ir/model.h"

// ValueInfoProto and TypeProto, in and out.

namespace onnxopt::io {

struct NamedAnnotation {
  std::string_view name;
  Annotation annotation;
};

NamedAnnotation decodeValueInfo(const Message& valueInfo, DimTable& dims);

class AnnotationEncoder {
 public:
  AnnotationEncoder(const Model& model, WireWriter& out);

  /// Writes a ValueInfoProto whose type is `typeProto` with the known parts of `type` over it.
  void encode(Tag tag, std::string_view name, const Type& type, std::string_view typeProto,
              std::string_view extras);
  /// The same for the type that we derived for a node's result, in as much detail as
  /// Model::savedShapes allows.
  void encodeDerived(Tag tag, std::string_view name, const Value& result, std::string_view extras);
  /// Whether `result` must be saved with names for its sizes, even if no other value is.
  bool needsStandIns(const Value& result) const;

 private:
  void encodeType(const Type& type, const Message& original);
  void encodeShape(const Dims& dims, const Message& original);
  void encodeDim(Dim dim, const Message& original);
  void copyFieldsExcept(const Message& original, Tag first, Tag second = 0);
  /// The dim_param of a Dim that is not constant, or empty if it should have none.
  std::string labelOf(Dim dim);
  /// `dim` in the names of the inputs' dimensions, or empty if it cannot be said in those.
  std::string_view expressionOf(Dim dim);
  /// A made-up name, which keeps a runtime from passing on that of an input.
  std::string standInFor(Dim dim);

  WireWriter& out_;
  ShapeDetail derivedDetail_;
  ShapeDetail detail_ = ShapeDetail::Everything;
  absl::flat_hash_set<std::string> inputDimNames_;
  /// The nodes that read an input whose axis may differ in size from another of the same name.
  absl::flat_hash_set<const Node*> namesakeReaders_;
  absl::flat_hash_map<Dim, std::string> standIns_;
  size_t standInCount_ = 0;
  bool needsStandIns_ = false;
  absl::flat_hash_map<Dim, std::string> labels_;
};

}  // namespace onnxopt::io
