#include "ir/io/proto/annotations.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

namespace onnxopt::io {
namespace {

constexpr size_t kLongestExpression = 64;

Dim decodeDim(const Message& dimension, DimTable& dims) {
  Dim dim;
  for (const Field& field : dimension) {
    if (field.tag() == type_tag::kDimValue) {
      dim = field.integer() >= 0 ? Dim(field.integer()) : Dim();
    } else if (field.tag() == type_tag::kDimParam) {
      const std::string_view name = field.bytes();
      dim = name.empty() || name == "?" ? Dim() : dims.symbol(name);
    }
  }
  return dim;
}

void decodeTensorType(const Message& tensorType, DimTable& dims, Type& type) {
  for (const Field& field : tensorType) {
    if (field.tag() == type_tag::kElementType) type.dtype = static_cast<DType>(field.integer());
    if (field.tag() != type_tag::kShape) continue;
    if (!type.shape) type.shape.emplace();
    for (const Field& dim : Message(field)) {
      if (dim.tag() == type_tag::kDim) type.shape->push_back(decodeDim(Message(dim), dims));
    }
  }
}

Type decodeType(const std::string& typeProto, DimTable& dims) {
  Type type;
  bool composite = false;
  for (const Field& field : Message(typeProto)) {
    switch (field.tag()) {
      case type_tag::kTensor:
        composite = false;
        decodeTensorType(Message(field), dims, type);
        break;
      case type_tag::kSequence:
      case type_tag::kMap:
      case type_tag::kOpaque:
      case type_tag::kSparseTensor:
      case type_tag::kOptional:
        composite = true;
        type = {};
        break;
      default:
        break;
    }
  }
  if (composite) type.composite = std::make_shared<const std::string>(typeProto);
  return type;
}

/// Whether inference gave an axis of `input` a symbol other than the name that it is declared with.
bool hasNamesake(const Value& input) {
  if (input.declared == nullptr || !input.declared->type.shape || !input.type.shape) return false;
  const auto agree = [](Dim declared, Dim own) {
    return declared.name().empty() || declared == own;
  };
  return !std::ranges::equal(*input.declared->type.shape, *input.type.shape, agree);
}

}  // namespace

NamedAnnotation decodeValueInfo(const Message& valueInfo, DimTable& dims) {
  NamedAnnotation result;
  for (const Field& field : valueInfo) {
    if (field.tag() == value_info_tag::kName) {
      result.name = field.bytes();
    } else if (field.tag() == value_info_tag::kType) {
      result.annotation.typeProto += field.bytes();
    } else {
      result.annotation.extras += field.verbatim();
    }
  }
  result.annotation.type = decodeType(result.annotation.typeProto, dims);
  return result;
}

AnnotationEncoder::AnnotationEncoder(const Model& model, WireWriter& out)
    : out_(out), derivedDetail_(model.savedShapes) {
  for (const Value* input : model.graph().inputs()) {
    const Type& type = input->declared != nullptr ? input->declared->type : input->type;
    if (!type.shape) continue;
    for (const Dim& dim : *type.shape) inputDimNames_.emplace(dim.name());
    if (!hasNamesake(*input)) continue;
    for (const Use& use : input->uses()) namesakeReaders_.insert(&use.user());
  }
}

void AnnotationEncoder::encode(Tag tag, std::string_view name, const Type& type,
                               std::string_view typeProto, std::string_view extras) {
  out_.message(tag, [&] {
    out_.text(value_info_tag::kName, name);
    if (type.isTensor() || (type.shape && !typeProto.empty())) {
      out_.message(value_info_tag::kType, [&] { encodeType(type, Message(typeProto)); });
    } else {
      out_.textUnlessEmpty(value_info_tag::kType, type.composite ? *type.composite : typeProto);
    }
    out_.verbatim(extras);
  });
}

void AnnotationEncoder::encodeDerived(Tag tag, std::string_view name, const Value& result,
                                      std::string_view extras) {
  const ShapeDetail usual = std::exchange(detail_, derivedDetail_);
  needsStandIns_ = needsStandIns(result);
  encode(tag, name, result.type, {}, extras);
  needsStandIns_ = false;
  detail_ = usual;
}

bool AnnotationEncoder::needsStandIns(const Value& result) const {
  // The runtime passes stand-ins on by itself.
  return namesakeReaders_.contains(result.producer());
}

void AnnotationEncoder::encodeType(const Type& type, const Message& original) {
  const Message tensorType = original.child(type_tag::kTensor);
  out_.message(type_tag::kTensor, [&] {
    if (type.isTensor()) out_.integer(type_tag::kElementType, static_cast<int64_t>(type.dtype));
    if (type.shape) {
      out_.message(type_tag::kShape,
                   [&] { encodeShape(*type.shape, tensorType.child(type_tag::kShape)); });
    }
    copyFieldsExcept(tensorType, type.isTensor() ? type_tag::kElementType : 0,
                     type.shape ? type_tag::kShape : 0);
  });
  if (tensorType.isPresent()) copyFieldsExcept(original, type_tag::kTensor);
}

void AnnotationEncoder::encodeShape(const Dims& dims, const Message& original) {
  std::vector<Message> originalDims;
  for (const Field& field : original) {
    if (field.tag() == type_tag::kDim) originalDims.emplace_back(field);
  }
  const bool sameRank = originalDims.size() == dims.size();
  for (size_t i = 0; i < dims.size(); ++i) {
    out_.message(type_tag::kDim,
                 [&] { encodeDim(dims[i], sameRank ? originalDims[i] : Message()); });
  }
  copyFieldsExcept(original, type_tag::kDim);
}

void AnnotationEncoder::encodeDim(Dim dim, const Message& original) {
  if (dim.isConstant() && dim.offset() >= 0) {
    out_.integer(type_tag::kDimValue, dim.offset());
  } else if (const std::string label = labelOf(dim); !label.empty()) {
    out_.text(type_tag::kDimParam, label);
  } else {
    return copyFieldsExcept(original, 0);
  }
  copyFieldsExcept(original, type_tag::kDimValue, type_tag::kDimParam);
}

void AnnotationEncoder::copyFieldsExcept(const Message& original, Tag first, Tag second) {
  for (const Field& field : original) {
    if (field.tag() != first && field.tag() != second) out_.verbatim(field.verbatim());
  }
}

std::string AnnotationEncoder::labelOf(Dim dim) {
  if (dim.isConstant()) return {};
  const std::string_view label = detail_ == ShapeDetail::Everything ? expressionOf(dim) : "";
  return label.empty() && needsStandIns_ ? standInFor(dim) : std::string(label);
}

std::string_view AnnotationEncoder::expressionOf(Dim dim) {
  if (!dim.isKnown()) return {};
  if (dim.isSymbol()) return dim.name();
  const auto [entry, isNew] = labels_.try_emplace(dim);
  if (isNew && dim.isNamed()) {
    // Runtimes take equal names for equal sizes, and an input's "past + 1" is only a name.
    std::string text = dim.toString();
    if (text.size() <= kLongestExpression && !inputDimNames_.contains(text)) {
      entry->second = std::move(text);
    }
  }
  return entry->second;
}

std::string AnnotationEncoder::standInFor(Dim dim) {
  if (!dim.name().empty() && inputDimNames_.contains(dim.name())) return {};
  // An unknown size is equal to no other, so it gets a new name each time.
  std::string unshared;
  std::string& label = dim.isKnown() ? standIns_[dim] : unshared;
  // ONNX's inference names unknown sizes with this prefix, so other tools know what it means.
  while (label.empty() || inputDimNames_.contains(label))
    label = fmt::format("unk__axis_{}", standInCount_++);
  return label;
}

}  // namespace onnxopt::io
