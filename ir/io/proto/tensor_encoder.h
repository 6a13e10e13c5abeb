#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/io/proto/wire_writer.h"

namespace onnxopt::io {

/// The external_data of a TensorProto.
using ExternalEntries = std::vector<std::pair<std::string, std::string>>;

/// Runtimes read external data for initializers and Constant nodes, but not for every attribute.
enum class TensorRole : uint8_t { Weight, Other };

/// Says where the bytes of a tensor are to be found. No entries means inside the model.
using PlaceTensor = std::function<ExternalEntries(const TensorPtr&, TensorRole)>;

/// Writes the external_data fields of a TensorProto.
void encodeEntries(const ExternalEntries& entries, WireWriter& out);

class TensorEncoder {
 public:
  TensorEncoder(WireWriter& out, PlaceTensor place) : out_(out), place_(std::move(place)) {}

  /// A `name` that is not empty replaces the one among the tensor's extras.
  void encode(Tag tag, const TensorPtr& tensor, TensorRole role, std::string_view name = {});
  void encode(Tag tag, const SparseTensor& tensor, std::string_view name = {});

 private:
  void encodeData(const TensorPtr& tensor, TensorRole role);

  WireWriter& out_;
  PlaceTensor place_;
};

}  // namespace onnxopt::io
