#include "ir/io/proto/tensor_encoder.h"

#include "ir/io/proto/wire_reader.h"

namespace onnxopt::io {

void encodeEntries(const ExternalEntries& entries, WireWriter& out) {
  for (const auto& entry : entries) {
    out.message(tensor_tag::kExternalData, [&] {
      out.text(entry_tag::kKey, entry.first);
      out.text(entry_tag::kValue, entry.second);
    });
  }
}

void TensorEncoder::encode(Tag tag, const TensorPtr& tensor, TensorRole role,
                           std::string_view name) {
  out_.message(tag, [&] {
    for (const int64_t dim : tensor->dims()) out_.integer(tensor_tag::kDims, dim);
    out_.integer(tensor_tag::kDataType, static_cast<int64_t>(tensor->dtype()));
    out_.textUnlessEmpty(tensor_tag::kName, name);
    for (const Field& field : Message(tensor->extras())) {
      if (name.empty() || field.tag() != tensor_tag::kName) out_.verbatim(field.verbatim());
    }
    encodeData(tensor, role);
  });
}

void TensorEncoder::encode(Tag tag, const SparseTensor& tensor, std::string_view name) {
  out_.message(tag, [&] {
    encode(sparse_tag::kValues, tensor.values, TensorRole::Other, name);
    if (tensor.indices != nullptr) encode(sparse_tag::kIndices, tensor.indices, TensorRole::Other);
    for (const int64_t dim : tensor.dims) out_.integer(sparse_tag::kDims, dim);
    out_.verbatim(tensor.extras);
  });
}

void TensorEncoder::encodeData(const TensorPtr& tensor, TensorRole role) {
  if (const auto* strings = tensor->strings()) {
    for (const std::string& text : *strings) out_.text(tensor_tag::kStringData, text);
    return;
  }
  const ExternalEntries entries = place_(tensor, role);
  encodeEntries(entries, out_);
  if (!entries.empty()) {
    out_.integer(tensor_tag::kIsExternal, 1);
  } else if (!tensor->isMissing()) {
    out_.tensorBytes(tensor_tag::kRawData, tensor);
  }
}

}  // namespace onnxopt::io
