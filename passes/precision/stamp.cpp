#include "passes/precision/stamp.h"

#include <array>

#include "ir/io/proto/wire_reader.h"
#include "ir/io/proto/wire_writer.h"

namespace onnxopt::precision {
namespace {

constexpr std::string_view kStampKey = "onnxopt.precision";

bool isStamp(const io::Field& field) {
  return field.tag() == io::model_tag::kMetadata &&
         io::Message(field).text(io::entry_tag::kKey) == kStampKey;
}

}  // namespace

std::string_view spellingOf(Precision type) {
  return std::array{"fp16", "int8", "int4"}[static_cast<size_t>(type)];
}

std::optional<Precision> stampOf(const Model& model) {
  for (const io::Field& field : io::Message(model.extras)) {
    if (!isStamp(field)) continue;
    for (const Precision type : {Precision::Float16, Precision::Int8, Precision::Int4}) {
      if (io::Message(field).text(io::entry_tag::kValue) == spellingOf(type)) return type;
    }
  }
  return std::nullopt;
}

void stamp(Model& model, Precision type) {
  io::WireWriter out;
  for (const io::Field& field : io::Message(model.extras)) {
    if (!isStamp(field)) out.verbatim(field.verbatim());
  }
  out.message(io::model_tag::kMetadata, [&] {
    out.text(io::entry_tag::kKey, kStampKey);
    out.text(io::entry_tag::kValue, spellingOf(type));
  });
  model.extras = out.toString();
}

}  // namespace onnxopt::precision
