#include "ir/shape/einsum.h"

#include <map>
#include <string>

#include "ir/shape/native_shapes.h"

namespace onnxopt {
namespace {

constexpr char kEllipsis = '.';

/// The dimensions that a label stands for: one for a letter, any number for the ellipsis.
struct Binding {
  Dims dims;
  /// libonnx then says 1 for the result, and its checker refuses any other number.
  bool startedAsOne = false;
};
using Bindings = std::map<char, Binding>;

bool bind(std::string_view term, const Dims* shape, Bindings& bindings) {
  if (shape == nullptr) return false;
  const bool hasEllipsis = term.find(kEllipsis) != std::string_view::npos;
  if (hasEllipsis ? term.size() > shape->size() + 1 : term.size() != shape->size()) return false;
  auto next = shape->begin();
  for (const char label : term) {
    const auto count = label == kEllipsis ? std::ssize(*shape) + 1 - std::ssize(term) : 1;
    if (count > shape->end() - next) return false;
    Binding& binding = bindings[label];
    if (label != kEllipsis && binding.dims.empty()) binding.startedAsOne = *next == 1;
    binding.dims = broadcastShapes(binding.dims, Dims(next, next + count));
    next += count;
  }
  return true;
}

}  // namespace

std::optional<Dims> shapeOfEinsum(const Node& einsum) {
  std::string equation;
  for (const char letter : einsum.stringAttribute("equation", "")) {
    const bool repeatsDot = letter == kEllipsis && equation.ends_with(kEllipsis);
    if (letter != ' ' && !repeatsDot) equation += letter;
  }
  const size_t arrow = equation.find("->");
  if (arrow == std::string::npos) return std::nullopt;

  Bindings bindings;
  std::string_view terms = std::string_view(equation).substr(0, arrow);
  for (const Use& use : einsum.operands()) {
    const std::string_view term = terms.substr(0, terms.find(','));
    if (use.value() == nullptr || !bind(term, use.value()->shape(), bindings)) return std::nullopt;
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
  }
  Dims shape;
  for (const char label : equation.substr(arrow + 2)) {
    const Binding& binding = bindings[label];
    for (const Dim dim : binding.dims)
      shape.push_back(binding.startedAsOne && dim.constant().value_or(1) != 1 ? Dim() : dim);
  }
  return shape;
}

}  // namespace onnxopt
