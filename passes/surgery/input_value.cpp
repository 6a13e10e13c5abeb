#include "passes/surgery/input_value.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "ir/io/samples/samples.h"
#include "ir/support/error.h"

namespace onnxopt::surgery {
namespace {

[[noreturn]] void refuse(const Value& input, std::string_view why) {
  throw UsageError(fmt::format("--set-input: {} is {}, {}", quote(input.name),
                               printable(toString(input.declared->type)), why));
}

template <typename Number>
std::optional<Number> parseNumber(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

std::optional<int64_t> parseInteger(std::string_view text, DType dtype) {
  if (dtype == DType::UInt64) return parseNumber<uint64_t>(text);
  const std::string word = absl::AsciiStrToLower(text);
  if (dtype == DType::Bool && (word == "true" || word == "false")) return word == "true" ? 1 : 0;
  return parseNumber<int64_t>(text);
}

bool fits(int64_t value, DType dtype) {
  if (dtype == DType::Bool) return value == 0 || value == 1;
  if (bitWidth(dtype) == 64) return true;
  const int64_t span = int64_t{1} << bitWidth(dtype);
  const int64_t lowest = isSignedInteger(dtype) ? -span / 2 : 0;
  return value >= lowest && value < lowest + span;
}

TensorPtr listOfIntegers(const Value& input, const Ints& values) {
  const DType dtype = input.declared->type.dtype;
  for (const int64_t value : values) {
    if (!fits(value, dtype)) refuse(input, fmt::format("which cannot hold {}", value));
  }
  return Tensor::fromInts(dtype, {std::ssize(values)}, values);
}

TensorPtr listOfFloats(const Value& input, const std::vector<double>& values) {
  TensorPtr list = Tensor::fromDoubles(input.declared->type.dtype, {std::ssize(values)}, values);
  const std::vector<double> rounded = *list->toDoubles();
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isinf(rounded[i]) && !std::isinf(values[i])) {
      refuse(input, fmt::format("which cannot hold {}", values[i]));
    }
  }
  return list;
}

template <typename Number, typename Parse>
std::vector<Number> parseEach(const Value& input, std::string_view text, Parse parse) {
  std::vector<Number> numbers;
  for (const std::string_view word : absl::StrSplit(text, ',')) {
    const std::optional<Number> number = parse(absl::StripAsciiWhitespace(word));
    if (!number) refuse(input, fmt::format("and {} is no such value", quote(word)));
    numbers.push_back(*number);
  }
  return numbers;
}

TensorPtr parseList(const Value& input, const std::string& text) {
  const Type& type = input.declared->type;
  if (type.dtype == DType::String) {
    if (type.shape && type.shape->empty()) return Tensor::fromStrings({1}, {text});
    const std::vector<std::string> strings = absl::StrSplit(text, ',');
    return Tensor::fromStrings({std::ssize(strings)}, strings);
  }
  if (isFloat(type.dtype)) {
    return listOfFloats(input, parseEach<double>(input, text, parseNumber<double>));
  }
  if (!isInteger(type.dtype) && type.dtype != DType::Bool) {
    refuse(input, "which cannot be given as text; use NAME=@file.npy");
  }
  const auto parse = [&](std::string_view word) { return parseInteger(word, type.dtype); };
  return listOfIntegers(input, parseEach<int64_t>(input, text, parse));
}

/// The shape that `count` elements are meant to have.
Ints shapeFor(const Value& input, int64_t count) {
  const std::optional<Dims>& declared = input.declared->type.shape;
  if (!declared) return count == 1 ? Ints{} : Ints{count};
  if (auto fixed = constantsOf(*declared)) return *fixed;
  Ints dims;
  for (const Dim& dim : *declared) dims.push_back(dim.constant().value_or(1));
  const auto isDynamic = [](const Dim& dim) { return !dim.isConstant(); };
  const auto dynamic = std::ranges::find_if(*declared, isDynamic);
  const int64_t known = elementCountOf(dims).value_or(0);
  // One element may be meant to fill any size, which taking it for a size of 1 would spoil.
  const bool mayFill = count == 1 && !dynamic->name().empty();
  if (mayFill || std::ranges::count_if(*declared, isDynamic) > 1) {
    refuse(input, "so its shape is open; fix it with --input-shape, or use NAME=@file.npy");
  }
  if (known == 0 || count % known != 0)
    refuse(input, fmt::format("which {} values do not fill", count));
  dims[dynamic - declared->begin()] = count / known;
  return dims;
}

TensorPtr filled(const Value& input, const Tensor& element, Ints dims) {
  constexpr int64_t kMostElements = int64_t{1} << 31;
  const int64_t count = elementCountOf(dims).value_or(kMostElements);
  if (count >= kMostElements) refuse(input, "which is too large to fill");
  if (const auto* strings = element.strings()) {
    return Tensor::fromStrings(std::move(dims), std::vector(count, strings->front()));
  }
  const std::string one(element.bytes()->view());
  std::string bytes;
  bytes.reserve(one.size() * count);
  for (int64_t i = 0; i < count; ++i) bytes += one;
  return Tensor::fromBytes(element.dtype(), std::move(dims), std::move(bytes));
}

TensorPtr fromText(const Value& input, const std::string& text) {
  const TensorPtr list = parseList(input, text);
  const int64_t count = list->elementCount();
  Ints dims = shapeFor(input, count);
  if (count == 1) return filled(input, *list, std::move(dims));
  if (elementCountOf(dims) != count)
    refuse(input, fmt::format("which {} values do not fill", count));
  return list->reshaped(std::move(dims));
}

/// NumPy's defaults are int64 and float64, so other numbers are converted where they fit.
TensorPtr fromFile(const Value& input, const std::filesystem::path& path) {
  TensorPtr tensor = loadNpy(path);
  const DType dtype = input.declared->type.dtype;
  if (tensor->dtype() == dtype) return tensor;
  if (isFloat(dtype)) {
    if (const auto values = tensor->toDoubles()) {
      return listOfFloats(input, *values)->reshaped(tensor->dims());
    }
  } else if (const auto values = tensor->toInts()) {
    const bool wraps =
        dtype == DType::UInt64 && std::ranges::any_of(*values, [](int64_t v) { return v < 0; });
    if (!wraps && (isInteger(dtype) || dtype == DType::Bool)) {
      return listOfIntegers(input, *values)->reshaped(tensor->dims());
    }
  }
  refuse(input, fmt::format("but {} holds {}", quote(path.string()), nameOf(tensor->dtype())));
}

}  // namespace

TensorPtr tensorForInput(const Value& input, const InputValue& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return fromText(input, *text);
  return fromFile(input, std::get<std::filesystem::path>(value));
}

}  // namespace onnxopt::surgery
