#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>
#include <string_view>
#include <vector>

#include "ir/model.h"

// Finding what the user named.

namespace onnxopt::surgery {

template <typename T>
using ByName = absl::flat_hash_map<std::string, T>;

/// Throws a UsageError, "FLAG: there is no WHAT 'name'", with the nearest of `known`.
[[noreturn]] void refuseName(std::string_view flag, std::string_view what, const std::string& name,
                             std::vector<std::string> known);

template <typename T>
const T& lookUp(const ByName<T>& table, const std::string& name, std::string_view flag,
                std::string_view what) {
  const auto found = table.find(name);
  if (found != table.end() && !name.empty()) return found->second;
  std::vector<std::string> known;
  for (const auto& [candidate, value] : table) known.push_back(candidate);
  refuseName(flag, what, name, std::move(known));
}

ByName<Value*> inputsByName(const Graph& graph);

/// Inputs, results and constants, also within subgraphs. Where a name is used twice, it means what
/// it means in the main graph.
ByName<Value*> valuesByName(const Model& model);

/// Throws UsageError unless the main graph can read `value`.
void requireInMainGraph(const Value& value, std::string_view flag);

/// Throws UsageError unless `inputs` has that name, and declares it a tensor.
Value& tensorInput(const ByName<Value*>& inputs, const std::string& name, std::string_view flag);

/// Whether the caller may leave `input` out.
inline bool isOptional(const Value& input) {
  return input.defaultValue() != nullptr || input.sparse() != nullptr;
}

}  // namespace onnxopt::surgery
