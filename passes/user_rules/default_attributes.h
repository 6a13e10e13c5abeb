#pragma once

#include <optional>
#include <string>

#include "ir/node.h"

namespace onnxopt::user_rules {

/// The attribute of `node`, or else the default that its operator has in that version of its
/// domain. Absent if there is neither.
std::optional<Attribute> attributeOrDefault(const Node& node, const std::string& name,
                                            int64_t version);

}  // namespace onnxopt::user_rules
