#pragma once

#include "passes/surgery/row_by_row.h"

namespace onnxopt::surgery {

/// Gives the first generated sample the old sizes of `dimensions`, and has verification expect what
/// `fixed` gives on every such sample. `next`, which may be null, sees all samples after that.
std::shared_ptr<const IntendedChange> compareAtOldSize(std::unique_ptr<Model> fixed,
                                                       std::vector<FreedDimension> dimensions,
                                                       std::shared_ptr<const IntendedChange> next);

}  // namespace onnxopt::surgery
