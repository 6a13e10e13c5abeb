#pragma once

#include <vector>

#include "tools/onnxopt/flags/command_line.h"

namespace onnxopt::cli {

/// The flags that decide what a run writes, which a single run and a batch share.
std::vector<FlagGroup> resultFlags();

FlagGroup interfaceFlags();
FlagGroup verifyFlags();

/// Those that say how two models are compared.
FlagGroup comparisonFlags();

}  // namespace onnxopt::cli
