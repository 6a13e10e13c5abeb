#pragma once

#include <string>

#include "passes/inspect/describe.h"

// Two models side by side: size, FLOPs, interface and operators.

namespace onnxopt::cli {

std::string comparisonAsText(const ModelDescription& a, const ModelDescription& b);
std::string comparisonAsMarkdown(const ModelDescription& a, const ModelDescription& b);

/// A row's label for an estimate of FLOPs, which states its assumption.
std::string flopsLabel();

}  // namespace onnxopt::cli
