#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/tensor/dtype.h"

namespace onnxopt {

class DataFile;
class Tensor;
using TensorPtr = std::shared_ptr<const Tensor>;
using Ints = std::vector<int64_t>;

/// Where the input file said that a tensor's bytes are.
struct ExternalReference {
  std::string location;
  uint64_t offset = 0;
  /// Every external_data entry as it was written, those above included.
  std::vector<std::pair<std::string, std::string>> entries = {};
};

/// A tensor's bytes, laid out like raw_data. It may borrow from the tensor, so keep that alive.
class Bytes {
 public:
  explicit Bytes(std::string_view borrowed) : view_(borrowed) {}
  Bytes(std::unique_ptr<char[]> owned, size_t size)
      : owned_(std::move(owned)), view_(owned_.get(), size) {}

  std::string_view view() const { return view_; }

  /// The elements. The bytes are aligned for every element type.
  template <typename T>
  std::span<const T> as() const {
    return {reinterpret_cast<const T*>(view_.data()), view_.size() / sizeof(T)};
  }

 private:
  std::unique_ptr<char[]> owned_;
  std::string_view view_;
};

/// An immutable dense tensor, whose bytes are in memory, in a file, or missing.
class Tensor {
 public:
  struct FileRange {
    std::shared_ptr<const DataFile> file;
    uint64_t offset = 0;
    uint64_t size = 0;
  };
  struct Missing {};
  using Storage = std::variant<std::string, std::vector<std::string>, FileRange, Missing>;

  /// The caller has checked that `storage` fits `dims`; see byteSizeOf.
  Tensor(DType dtype, Ints dims, Storage storage,
         std::shared_ptr<const ExternalReference> reference = nullptr, std::string extras = {});

  static TensorPtr fromBytes(DType dtype, Ints dims, std::string bytes);
  static TensorPtr fromStrings(Ints dims, std::vector<std::string> strings);
  /// For integer types and Bool. Values wrap as in a C++ cast.
  static TensorPtr fromInts(DType dtype, Ints dims, std::span<const int64_t> values);
  /// A tensor of an isFloat type. Values round to nearest.
  static TensorPtr fromDoubles(DType dtype, Ints dims, std::span<const double> values);
  /// A rank 1 tensor of int64.
  static TensorPtr list(std::span<const int64_t> values);
  /// A rank 0 tensor of a float or integer type, or Bool.
  static TensorPtr scalar(DType dtype, double value);

  DType dtype() const { return dtype_; }
  const Ints& dims() const { return dims_; }
  size_t rank() const { return dims_.size(); }
  int64_t elementCount() const { return elementCount_; }
  /// What the contents take in a file. O(1) except for strings.
  uint64_t byteSize() const;

  const Storage& storage() const { return storage_; }
  bool isMissing() const { return std::holds_alternative<Missing>(storage_); }
  /// Null unless the tensor was external in the input.
  const ExternalReference* reference() const { return reference_.get(); }
  /// See Node::extras.
  const std::string& extras() const { return extras_; }

  /// Reads the whole tensor. Absent for missing data and for strings.
  std::optional<Bytes> bytes() const { return bytes(0, byteSize()); }
  /// Reads a part, which must lie within byteSize().
  std::optional<Bytes> bytes(uint64_t offset, uint64_t size) const;
  /// Null unless it holds strings.
  const std::vector<std::string>* strings() const;

  /// The elements of an integer or Bool tensor. Absent if one does not fit.
  std::optional<Ints> toInts() const;
  /// The elements of an isFloat, integer or Bool tensor. Integers beyond 2^53 round.
  std::optional<std::vector<double>> toDoubles() const;
  /// The value that all elements share bit for bit, if there is one and a double holds it exactly.
  /// Stops reading at the first difference. Absent for an empty tensor.
  std::optional<double> uniformValue() const;

  /// The same bytes under other dimensions, without reading them. Works on missing data too.
  TensorPtr reshaped(Ints dims) const;

 private:
  DType dtype_;
  Ints dims_;
  int64_t elementCount_;
  Storage storage_;
  std::shared_ptr<const ExternalReference> reference_;
  std::string extras_;
};

/// Absent if a dimension is negative or the product overflows.
std::optional<int64_t> elementCountOf(std::span<const int64_t> dims);

/// The size of raw_data. Absent as above, and for strings and unknown types.
std::optional<uint64_t> byteSizeOf(DType dtype, std::span<const int64_t> dims);

/// Whether type, dimensions and bytes are all known to be equal. Stops at the first difference.
bool sameContents(const Tensor& a, const Tensor& b);

/// A SparseTensorProto. No pass looks inside.
struct SparseTensor {
  TensorPtr values;
  TensorPtr indices;
  Ints dims;
  std::string extras;
};
using SparseTensorPtr = std::shared_ptr<const SparseTensor>;

}  // namespace onnxopt
