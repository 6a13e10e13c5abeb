#pragma once

#include "tools/onnxopt/flags/command_line.h"

namespace onnxopt::cli {

/// A number of threads or processes. Throws UsageError.
unsigned parseThreads(Text text);

FlagGroup benchFlags();

}  // namespace onnxopt::cli
