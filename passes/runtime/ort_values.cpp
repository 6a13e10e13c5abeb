#include "passes/runtime/ort_values.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <utility>

#include "ir/tensor/data_file.h"

namespace onnxopt::ort {
namespace {

/// The bytes of a large range of a file without reading them, or null.
HeldBytes mapBytes(const Tensor& tensor) {
  constexpr uint64_t kLeastMapped = 1U << 16U;
  const auto* range = std::get_if<Tensor::FileRange>(&tensor.storage());
  if (range == nullptr || range->size < kLeastMapped || range->offset % 16 != 0) return nullptr;
  const uint64_t lead = range->offset % static_cast<uint64_t>(::sysconf(_SC_PAGESIZE));
  const uint64_t size = lead + range->size;
  void* start =
      ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, DataFile::Descriptor(*range->file).get(),
             static_cast<off_t>(range->offset - lead));
  if (start == MAP_FAILED) return nullptr;
  return {static_cast<const char*>(start) + lead, [=](const char*) { ::munmap(start, size); }};
}

Ort::Value toValue(const TensorPtr& tensor, std::vector<HeldBytes>& held) {
  const auto* strings = tensor->strings();
  if (strings == nullptr) return view(*tensor, held.emplace_back(holdBytes(tensor)));
  Ort::Value value =
      Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), tensor->dims().data(),
                               tensor->rank(), ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  for (size_t i = 0; i < strings->size(); ++i) {
    const std::string& text = (*strings)[i];
    text.copy(value.GetResizedStringTensorElementBuffer(i, text.size()), text.size());
  }
  return value;
}

TensorPtr toTensor(const Ort::Value& value) {
  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  const auto dtype = static_cast<DType>(info.GetElementType());
  Ints dims = info.GetShape();
  if (dtype == DType::String) {
    std::vector<std::string> strings(info.GetElementCount());
    for (size_t i = 0; i < strings.size(); ++i) strings[i] = value.GetStringTensorElement(i);
    return Tensor::fromStrings(std::move(dims), std::move(strings));
  }
  const auto size = byteSizeOf(dtype, dims);
  if (!size) throw RuntimeRefusal("an output has an element type that onnxopt does not know");
  const auto* data = static_cast<const char*>(value.GetTensorRawData());
  return Tensor::fromBytes(dtype, std::move(dims), *size != 0 ? std::string(data, *size) : "");
}

bool hasPartsOf(const std::string& sequence, const NamedTensors& feed) {
  const std::string first = sequence + "[0]";
  const auto next = feed.lower_bound(first);
  return next != feed.end() && next->first.starts_with(first);
}

}  // namespace

HeldBytes holdBytes(const TensorPtr& tensor) {
  if (HeldBytes mapped = mapBytes(*tensor)) return mapped;
  std::optional<Bytes> bytes = tensor->bytes();
  if (!bytes) throw RuntimeRefusal("the data of a tensor is missing");
  const auto owner = std::make_shared<std::pair<TensorPtr, Bytes>>(tensor, std::move(*bytes));
  return {owner, owner->second.view().data()};
}

Ort::Value view(const Tensor& tensor, const HeldBytes& bytes) {
  return Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions().GetInfo(),
                                  const_cast<char*>(bytes.get()), tensor.byteSize(),
                                  tensor.dims().data(), tensor.rank(),
                                  static_cast<ONNXTensorElementDataType>(tensor.dtype()));
}

Ort::Value assemble(const std::string& name, const NamedTensors& feed,
                    std::vector<HeldBytes>& held) {
  if (const auto whole = feed.find(name); whole != feed.end()) return toValue(whole->second, held);
  const auto keys = feed.find(name + ".keys");
  const auto values = feed.find(name + ".values");
  if (keys != feed.end() && values != feed.end()) {
    const Ort::Value keyList = toValue(keys->second, held);
    return Ort::Value::CreateMap(keyList, toValue(values->second, held));
  }
  if (!hasPartsOf(name, feed)) return Ort::Value(nullptr);
  std::vector<Ort::Value> elements;
  while (Ort::Value element = assemble(fmt::format("{}[{}]", name, elements.size()), feed, held)) {
    elements.push_back(std::move(element));
  }
  return Ort::Value::CreateSequence(elements);
}

NamedTensors flatten(const std::string& name, const Ort::Value& value) {
  if (value == nullptr || !value.HasValue()) return {};
  if (value.IsTensor()) return {{name, toTensor(value)}};
  ONNXType type = ONNX_TYPE_UNKNOWN;
  Ort::ThrowOnError(Ort::GetApi().GetValueType(value, &type));
  if (type != ONNX_TYPE_SEQUENCE && type != ONNX_TYPE_MAP) {
    throw RuntimeRefusal(fmt::format("output {} is sparse or opaque", quote(name)));
  }
  NamedTensors parts;
  Ort::AllocatorWithDefaultOptions allocator;
  for (size_t i = 0, count = value.GetCount(); i < count; ++i) {
    const std::string mapPart = i == 0 ? ".keys" : ".values";
    parts.merge(flatten(name + (type == ONNX_TYPE_MAP ? mapPart : fmt::format("[{}]", i)),
                        value.GetValue(static_cast<int>(i), allocator)));
  }
  return parts;
}

}  // namespace onnxopt::ort
