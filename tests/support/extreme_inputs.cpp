#include "tests/support/extreme_inputs.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "ir/invariants.h"
#include "ir/support/error.h"
#include "tests/support/reference_session.h"
#include "tests/support/text_models.h"

namespace onnxopt::testing {
namespace {

using Numbers = std::vector<double>;

/// Each list is repeated to fill a tensor.
std::vector<Numbers> fillingsFor(Range range) {
  std::vector<Numbers> fillings{{0.5, -1.25, 2, 0, 3, -0.75, 1.5}, {-8, 5, 7, -3, 1}};
  if (range == Range::Small) return fillings;
  fillings.insert(
      fillings.end(),
      {{0}, {1002, 1000, 1005, 999, 1001}, {-20, -30, -60, 100, -1, 40, 7}, {-2000, -2001, -2003}});
  if (range == Range::Large) return fillings;
  fillings.insert(fillings.end(), {{1e30, 1, 1e-30, 2},
                                   {-1e30, 1, -1e-30},
                                   {1e200, 1e-200, 3},
                                   {-HUGE_VAL},
                                   {1, HUGE_VAL, 2, 3, -HUGE_VAL, -1, 4},
                                   {1, 2, 3, 4, NAN, -5, 6}});
  return fillings;
}

TensorPtr filled(DType dtype, const Ints& dims, const Numbers& filling, size_t start) {
  Numbers numbers(*elementCountOf(dims));
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = filling[(start + i) % filling.size()];
  if (isFloat(dtype)) return Tensor::fromDoubles(dtype, dims, numbers);
  Ints whole;
  std::vector<std::string> words;
  for (const double number : numbers) {
    const auto integer = static_cast<int64_t>(std::abs(number) < 1e4 ? number : 100);
    whole.push_back(dtype == DType::Bool ? int64_t{integer > 0} : integer);
    words.push_back(std::to_string(number));
  }
  return dtype == DType::String ? Tensor::fromStrings(dims, words)
                                : Tensor::fromInts(dtype, dims, whole);
}

NamedTensors feedFor(const Model& model, int64_t n, int64_t m, const Numbers& filling) {
  NamedTensors feed;
  for (const Value* input : model.graph().inputs()) {
    Ints dims;
    for (const Dim dim : *input->declared->type.shape)
      dims.push_back(dim.constant().value_or(dim.name() == "N" ? n : m));
    feed[input->name] = filled(input->dtype(), dims, filling, feed.size());
  }
  return feed;
}

/// Empty if the two agree.
std::string differenceOf(const Tensor& expected, const Tensor& actual) {
  if (expected.dtype() != actual.dtype()) return "another type";
  if (expected.elementCount() == 0 && actual.elementCount() == 0) return "";
  if (expected.dims() != actual.dims()) return fmt::format("the shape {}", actual.dims());
  if (!isFloat(expected.dtype())) return sameContents(expected, actual) ? "" : "other elements";
  const Numbers wanted = *expected.toDoubles();
  const Numbers got = *actual.toDoubles();
  const double tolerance = bitWidth(expected.dtype()) == 16 ? 2e-2 : 2e-4;
  for (size_t i = 0; i < got.size(); ++i) {
    const bool agrees = std::isfinite(wanted[i])
                            ? std::abs(got[i] - wanted[i]) <= tolerance * (1 + std::abs(wanted[i]))
                            : got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]));
    if (!agrees) return fmt::format("{} for {} at {}", got[i], wanted[i], i);
  }
  return "";
}

/// Describes the first feed on which the two differ, if any, and counts those that it compared.
std::string firstDifference(const Model& model, ReferenceSession& original,
                            ReferenceSession& rewritten, Range range, int& comparisons) {
  for (const auto& [n, m] : {std::pair{3, 5}, {1, 1}, {1, 4}, {2, 1}, {0, 2}, {2, 0}, {0, 0}}) {
    for (const Numbers& filling : fillingsFor(range)) {
      const NamedTensors feed = feedFor(model, n, m, filling);
      NamedTensors expected;
      try {
        expected = original.run(feed);
      } catch (const Error&) {
        continue;
      }
      ++comparisons;
      const std::string place = fmt::format("N={}, M={}, {}: ", n, m, filling);
      try {
        for (const auto& [name, actual] : rewritten.run(feed)) {
          if (const auto difference = differenceOf(*expected.at(name), *actual);
              !difference.empty())
            return fmt::format("{}{} has {}", place, name, difference);
        }
      } catch (const Error& error) {
        return place + error.what();
      }
    }
  }
  return "";
}

}  // namespace

void checkOnExtremeInputs(const std::string& graph, int opset, Range range,
                          const std::function<void(std::unique_ptr<Model>&)>& rewrite) {
  std::vector<std::string> types{"float"};
  if (graph.find('$') != std::string::npos) types.insert(types.end(), {"double", "float16"});
  if (graph.find("$T") != std::string::npos)
    types.insert(types.end(),
                 {"int64", "int32", "int16", "int8", "uint32", "uint8", "bool", "string"});
  int comparisons = 0;
  for (const std::string& type : types) {
    const std::string text = absl::StrReplaceAll(graph, {{"$T", type}, {"$F", type}});
    INFO("opset " << opset << ": " << text);
    std::unique_ptr<Model> model;
    std::unique_ptr<ReferenceSession> original;
    try {
      model = modelWithGraph(text, opset);
      original = std::make_unique<ReferenceSession>(*model);
    } catch (const Error&) {
      continue;
    }
    std::unique_ptr<Model> result = cloneModel(*model);
    std::string difference;
    try {
      rewrite(result);
      checkInvariants(*result);
      ReferenceSession rewritten(*result);
      difference = firstDifference(*model, *original, rewritten, range, comparisons);
    } catch (const Error& error) {
      difference = error.what();
    }
    CHECK(difference == "");
  }
  INFO(graph);
  CHECK(comparisons > 0);
}

}  // namespace onnxopt::testing
