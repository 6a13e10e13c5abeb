#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <string_view>

#include "ir/ops/axis_flow.h"

// Following a fixed axis of the inputs through the graph. Its indices are called rows here, as
// they usually are those of a batch.

namespace onnxopt::surgery {

/// Where the index of the row is in each value that has rows. The others are shared by all rows.
using RowPlaces = absl::flat_hash_map<const Value*, AxisPart>;

/// Extends `inputs`, which have `count` rows, to the main graph, whose types must be inferred. In a
/// graph output, the rows follow one another along one axis. Throws Error, which names the node,
/// unless each row is computed alone.
RowPlaces followRows(const Graph& graph, const RowPlaces& inputs, int64_t count);

/// Whether `node` is `x[rows, columns]` on a single row at `place`, as a GatherND or as a Gather
/// from the flattened `x`. Transformers look up their padding mask so.
bool looksUpWithinRow(const Node& node, const AxisPart& place);

/// Throws an Error that says `why` of `node`, as in "mixes the rows".
[[noreturn]] void refuseNode(const Node& node, std::string_view why);

}  // namespace onnxopt::surgery
