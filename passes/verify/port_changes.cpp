#include "passes/verify/port_changes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "ir/support/error.h"

namespace onnxopt {
namespace {

using Renaming = std::map<std::string, std::string>;

/// The parts of a sequence or a map, such as "name[0]", follow their whole.
std::string renamed(const std::string& name, const Renaming& renaming) {
  for (size_t end = name.size(); end != 0 && end != std::string::npos;
       end = name.find_last_of("[.", end - 1)) {
    const auto found = renaming.find(name.substr(0, end));
    const std::string_view part = std::string_view(name).substr(end);
    const bool isPart = part.empty() || part[0] == '[' || part == ".keys" || part == ".values";
    if (found != renaming.end() && isPart) return found->second + std::string(part);
  }
  return name;
}

NamedTensors renamed(const NamedTensors& tensors, const Renaming& renaming) {
  NamedTensors result;
  for (const auto& [name, tensor] : tensors) result[renamed(name, renaming)] = tensor;
  return result;
}

Renaming inverseOf(const Renaming& renaming) {
  Renaming inverse;
  for (const auto& [from, to] : renaming) inverse[to] = from;
  return inverse;
}

TensorPtr tensorOf(DType dtype, const Ints& dims, const std::vector<double>& numbers) {
  if (isFloat(dtype)) return Tensor::fromDoubles(dtype, dims, numbers);
  // A number that no integer holds must differ from any that is expected.
  const auto whole = numbers | std::views::transform([](double x) {
                       return std::abs(x) < 0x1p63 ? static_cast<int64_t>(x) : INT64_MIN;
                     });
  return Tensor::fromInts(dtype, dims, Ints(whole.begin(), whole.end()));
}

/// The nearest number that an integer type or Bool holds.
double nearestIn(DType dtype, double x) {
  const bool isSigned = isSignedInteger(dtype);
  const double end = dtype == DType::Bool ? 2 : std::exp2(bitWidth(dtype) - (isSigned ? 1 : 0));
  return std::clamp(std::round(x), isSigned ? -end : 0, end - 1);
}

/// Whether a Cast to an integer type or Bool may give `actual` for a number within rounding of
/// `expected`.
bool isCastOf(double expected, double actual, DType from, DType to) {
  if (to == DType::Bool) return (expected != 0) == (actual != 0);
  return isFloat(from) && std::abs(actual - expected) <= 1 + (1e-3 * std::abs(expected));
}

}  // namespace

void PortChanges::fitSample(NamedTensors& feed) const {
  for (const auto& [name, dtype] : inputTypes) {
    const auto entry = feed.find(name);
    if (entry == feed.end() || isFloat(dtype) || !isNumeric(entry->second->dtype())) continue;
    std::vector<double> numbers = entry->second->toDoubles().value();
    for (double& x : numbers) x = nearestIn(dtype, x);
    entry->second = tensorOf(entry->second->dtype(), entry->second->dims(), numbers);
  }
}

NamedTensors PortChanges::toNewInputs(NamedTensors feed) const {
  for (const auto& [name, dtype] : inputTypes) {
    const auto entry = feed.find(name);
    if (entry == feed.end() || entry->second->dtype() == dtype) continue;
    entry->second = convertedIfItFits(*entry->second, dtype);
    if (entry->second == nullptr) {
      throw Error(fmt::format("a sample has values for {} that --input-type {} cannot hold",
                              quote(name), nameOf(dtype)));
    }
  }
  return renamed(feed, newNames);
}

std::string PortChanges::originalNameOf(const std::string& newName) const {
  return renamed(newName, inverseOf(newNames));
}

NamedTensors PortChanges::withOriginalNames(const NamedTensors& outputs) const {
  return renamed(outputs, inverseOf(newNames));
}

void PortChanges::restoreTypes(const NamedTensors& expected, NamedTensors& actual) const {
  for (const auto& [name, dtype] : outputTypes) {
    if (!expected.contains(name) || !actual.contains(name)) continue;
    const Tensor& wanted = *expected.at(name);
    TensorPtr& given = actual.at(name);
    if (given->dtype() != dtype || wanted.dtype() == dtype) continue;
    std::vector<double> numbers = given->toDoubles().value();
    // To drop a fraction is what the user asked for. To wrap around or overflow is not.
    if (!isFloat(dtype) && wanted.dims() == given->dims()) {
      std::ranges::transform(
          wanted.toDoubles().value(), numbers, numbers.begin(),
          [&](double x, double y) { return isCastOf(x, y, wanted.dtype(), dtype) ? x : y; });
    }
    given = tensorOf(wanted.dtype(), given->dims(), numbers);
  }
}

}  // namespace onnxopt
