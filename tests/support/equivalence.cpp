#include "tests/support/equivalence.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "ir/support/error.h"

namespace onnxopt::testing {
namespace {

bool nearlyEqual(const Tensor& a, const Tensor& b) {
  if (sameContents(a, b)) return true;
  if (a.dtype() != b.dtype() || a.dims() != b.dims() || !isFloat(a.dtype())) return false;
  const auto x = a.toDoubles();
  const auto y = b.toDoubles();
  const double tolerance = bitWidth(a.dtype()) == 16 ? 1e-3 : 1e-5;
  return x && y && std::ranges::equal(*x, *y, [&](double p, double q) {
           return p == q || (std::isfinite(p) && std::abs(p - q) <= tolerance * std::abs(p));
         });
}

/// Pairs the values of two graphs, from the outputs back. Throws Error at the first difference.
class Matcher {
 public:
  void matchGraphs(const Graph& expected, const Graph& actual) {
    if (expected.nodeCount() != actual.nodeCount()) {
      throw Error("expected " + std::to_string(expected.nodeCount()) + " nodes in " +
                  expected.name + ", found " + std::to_string(actual.nodeCount()));
    }
    if (expected.inputs().size() != actual.inputs().size()) throw Error("the inputs differ");
    for (size_t i = 0; i < expected.inputs().size(); ++i)
      pairs_[expected.inputs()[i]] = actual.inputs()[i];
    matchOperands(expected.returnNode(), actual.returnNode());
  }

 private:
  void matchOperands(const Node& expected, const Node& actual) {
    for (size_t i = 0; i < std::max(expected.inputCount(), actual.inputCount()); ++i) {
      if (!matchValues(expected.input(i), actual.input(i))) {
        throw Error("input " + std::to_string(i) + " of " + describe(expected) + " differs");
      }
    }
  }

  bool matchValues(const Value* expected, const Value* actual) {
    if (expected == nullptr || actual == nullptr) return expected == actual;
    if (expected->constant() != nullptr && actual->constant() != nullptr) {
      return nearlyEqual(*expected->constant(), *actual->constant());
    }
    if (const auto found = pairs_.find(expected); found != pairs_.end())
      return found->second == actual;
    if (expected->producer() == nullptr || actual->producer() == nullptr) return false;
    pairs_[expected] = actual;
    return expected->index() == actual->index() &&
           matchNodes(*expected->producer(), *actual->producer());
  }

  bool matchNodes(const Node& expected, const Node& actual) {
    if (expected.opName().domain != actual.opName().domain ||
        expected.opName().type != actual.opName().type ||
        expected.outputCount() != actual.outputCount())
      return false;
    matchOperands(expected, actual);
    const auto sameAttribute = [&](const Attribute& attribute) {
      const Attribute* other = actual.findAttribute(attribute.name);
      if (other == nullptr) return false;
      if (expected.subgraph(attribute.name) == nullptr) return sameValue(attribute, *other);
      matchGraphs(*expected.subgraph(attribute.name), *actual.subgraph(attribute.name));
      return true;
    };
    if (expected.attributes().size() != actual.attributes().size() ||
        !std::ranges::all_of(expected.attributes(), sameAttribute)) {
      throw Error("the attributes of " + describe(expected) + " differ");
    }
    return true;
  }

  std::map<const Value*, const Value*> pairs_;
};

}  // namespace

std::string structuralDifference(const Model& expected, const Model& actual) {
  try {
    Matcher().matchGraphs(expected.graph(), actual.graph());
  } catch (const Error& difference) {
    return difference.what();
  }
  return "";
}

}  // namespace onnxopt::testing
