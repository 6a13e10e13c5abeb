#pragma once

#include "passes/tune/tune.h"
#include "tools/onnxopt/flags/request.h"

namespace onnxopt::cli {

/// The settings with which the plain command makes a candidate of `tuning`: the user's and `added`,
/// without those that would have no effect and so be refused.
Settings plainSettings(const Request& tuning, const tune::Flags& added);

/// What the plain command makes of `settings`.
Request plainRequest(const Settings& settings);

}  // namespace onnxopt::cli
