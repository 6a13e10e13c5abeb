#include "ir/ops/einsum.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>

namespace onnxopt {
namespace {

constexpr std::string_view kEllipsis = "...";

int64_t letterCount(std::string_view term) {
  return std::ranges::count_if(term, absl::ascii_isalpha);
}

/// The labels of `term`, whose ellipsis stands for `unnamed` axes.
std::optional<Ints> labelsOf(std::string_view term, int64_t unnamed) {
  const size_t ellipsis = term.find(kEllipsis);
  const size_t dots = ellipsis != std::string_view::npos ? kEllipsis.size() : 0;
  if (letterCount(term) + dots != term.size() || unnamed < 0 || (dots == 0 && unnamed > 0))
    return std::nullopt;
  const std::string_view front = term.substr(0, ellipsis);
  Ints labels(front.begin(), front.end());
  for (int64_t label = -unnamed; label < 0; ++label) labels.push_back(label);
  labels.insert(labels.end(), term.begin() + front.size() + dots, term.end());
  return labels;
}

/// The ellipsis, then the letters that occur once, in alphabetical order.
std::optional<Ints> implicitResult(const std::map<int64_t, int>& occurrences) {
  Ints labels;
  for (const auto& [label, count] : occurrences) {
    if (label < 0 || count == 1) labels.push_back(label);
  }
  // NumPy and ONNX Runtime disagree on whether capitals come first.
  const bool mixesCase =
      std::ranges::any_of(labels, [](int64_t label) { return label > 0 && label < 'a'; }) &&
      labels.back() >= 'a';
  return mixesCase ? std::nullopt : std::optional(labels);
}

}  // namespace

std::optional<EinsumEquation> equationOf(const Node& einsum) {
  std::string text(einsum.stringAttribute("equation", ""));
  std::erase(text, ' ');
  const std::vector<std::string_view> sides = absl::StrSplit(text, "->");
  const std::vector<std::string_view> terms = absl::StrSplit(sides[0], ',');
  if (sides.size() > 2 || terms.size() != einsum.inputCount()) return std::nullopt;

  EinsumEquation equation;
  std::map<int64_t, int> occurrences;
  int64_t mostUnnamed = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    const Dims* shape = einsum.input(i) != nullptr ? einsum.input(i)->shape() : nullptr;
    if (shape == nullptr) return std::nullopt;
    const int64_t unnamed = std::ssize(*shape) - letterCount(terms[i]);
    std::optional<Ints> labels = labelsOf(terms[i], unnamed);
    if (!labels) return std::nullopt;
    for (const int64_t label : *labels) ++occurrences[label];
    mostUnnamed = std::max(mostUnnamed, unnamed);
    equation.operands.push_back(std::move(*labels));
  }

  std::optional<Ints> result =
      sides.size() == 2 ? labelsOf(sides[1], mostUnnamed) : implicitResult(occurrences);
  const auto takesLabel = [&](int64_t label) { return occurrences.erase(label) == 1; };
  if (!result || !std::ranges::all_of(*result, takesLabel)) return std::nullopt;
  equation.result = std::move(*result);
  return equation;
}

}  // namespace onnxopt
