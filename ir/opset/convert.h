#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "ir/model.h"

namespace onnxopt {

/// A copy of a sorted model that uses `version` of the default domain, in its functions too.
///
/// Each node becomes one node; passes/lower/opset_change.h first decomposes those that cannot. No
/// weight is read, and the time is linear. Throws Error, which names the node, if one cannot be
/// converted faithfully, and what requireConvertible throws.
std::unique_ptr<Model> convertOpset(const Model& model, int64_t version);

/// Throws UsageError for a version that no model can be given, and Error if this one cannot.
void requireConvertible(const Model& model, int64_t version);

[[noreturn]] void refuseConversion(const Node& node, int64_t from, int64_t to,
                                   std::string_view reason);

}  // namespace onnxopt
