#include "ir/shape/input_shapes.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <vector>

namespace onnxopt {
namespace {

/// The axes of the inputs that are declared with one name.
struct NamedAxes {
  Dim declared;
  std::vector<std::pair<const Value*, size_t>> axes;

  bool isPlaceholder() const {
    const auto inputOf = [](const auto& axis) { return axis.first; };
    return std::ranges::adjacent_find(axes, {}, inputOf) != axes.end();
  }
};

/// The shape that an input declares, less what its default contradicts: a caller who leaves the
/// input out gets the sizes of the default.
std::optional<Dims> trustedShapeOf(const Value& input) {
  std::optional<Dims> shape =
      input.declared != nullptr ? input.declared->type.shape : input.type.shape;
  const TensorPtr& fallback = input.defaultValue();
  if (!shape || fallback == nullptr) return shape;
  if (shape->size() != fallback->rank()) return std::nullopt;
  for (size_t i = 0; i < shape->size(); ++i) {
    if ((*shape)[i] != fallback->dims()[i]) (*shape)[i] = Dim();
  }
  return shape;
}

/// The names that several axes of the inputs share, in the order of the inputs.
std::vector<NamedAxes> repeatedNamesOf(const Graph& graph) {
  std::vector<NamedAxes> names;
  absl::flat_hash_map<Dim, size_t> indices;
  for (const Value* input : graph.inputs()) {
    const Dims shape =
        input->declared != nullptr ? trustedShapeOf(*input).value_or(Dims()) : Dims();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].name().empty()) continue;
      const auto [index, isNew] = indices.try_emplace(shape[axis], names.size());
      if (isNew) names.push_back({shape[axis], {}});
      names[index->second].axes.emplace_back(input, axis);
    }
  }
  std::erase_if(names, [](const NamedAxes& name) { return name.axes.size() < 2; });
  return names;
}

}  // namespace

void assignInputTypes(Model& model) {
  DimTable& dims = model.dims();
  absl::flat_hash_map<std::pair<const Value*, size_t>, Dim> ownSymbols;
  for (const NamedAxes& name : repeatedNamesOf(model.graph())) {
    Dims sizes;
    for (const auto& [input, axis] : name.axes) {
      const Dim symbol = dims.axisSymbol(input->id(), axis, name.declared);
      ownSymbols[{input, axis}] = symbol;
      sizes.push_back(simplified(symbol));
    }
    // Once the graph bears a name out, the axes get it back.
    if (std::ranges::count(sizes, sizes[0]) == std::ssize(sizes))
      dims.assumeEqual(sizes[0], name.declared);
  }
  for (Value* input : model.graph().inputs()) {
    if (input->declared != nullptr) input->type = input->declared->type;
    input->type.shape = trustedShapeOf(*input);
    for (size_t axis = 0; axis < input->rank().value_or(0); ++axis) {
      Dim& dim = (*input->type.shape)[axis];
      if (const auto own = ownSymbols.find({input, axis}); own != ownSymbols.end())
        dim = own->second;
      dim = simplified(dim.isKnown() ? dim : dims.axisSymbol(input->id(), axis, Dim()));
    }
  }
}

std::set<std::string> placeholderNamesOf(const Graph& graph) {
  std::set<std::string> names;
  for (const NamedAxes& name : repeatedNamesOf(graph)) {
    if (name.isPlaceholder()) names.emplace(name.declared.name());
  }
  return names;
}

void assumeEqualNamesAreEqual(Model& model) {
  DimTable& dims = model.dims();
  for (const NamedAxes& name : repeatedNamesOf(model.graph())) {
    if (name.isPlaceholder()) continue;
    for (const auto& [input, axis] : name.axes)
      dims.assumeEqual(dims.axisSymbol(input->id(), axis, name.declared), name.declared);
  }
}

}  // namespace onnxopt
