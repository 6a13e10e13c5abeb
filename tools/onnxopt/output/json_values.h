#pragma once

#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "tools/onnxopt/version.h"

// What all JSON formats share. Users keep these files and parse them: add fields, and never change
// one.

namespace onnxopt::cli {

using Json = nlohmann::json;

/// In ASCII, so that no name can act on a terminal.
inline std::string jsonText(const Json& json) {
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

/// What users may keep says which release wrote it.
inline std::string jsonDocument(Json json) {
  json["version"] = version();
  return jsonText(json);
}

template <typename Item, typename Convert>
Json arrayOf(const std::vector<Item>& items, Convert convert) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(convert(item));
  return array;
}

inline Json textOrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

inline Json numberOrNull(std::optional<double> number) { return number ? Json(*number) : Json(); }

/// Counts should read back as integers.
inline Json numberOf(double value) {
  const bool whole = std::abs(value) < 0x1p53 && value == std::trunc(value);
  return whole ? Json(static_cast<int64_t>(value)) : Json(value);
}

}  // namespace onnxopt::cli
