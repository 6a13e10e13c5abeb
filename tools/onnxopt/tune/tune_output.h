#pragma once

#include <string>

#include "passes/tune/tune.h"
#include "tools/onnxopt/flags/request.h"

// What `tune` found, for people and for scripts.

namespace onnxopt::cli {

std::string toText(const tune::TuneResult& result, const Request& request);
std::string toMarkdown(const tune::TuneResult& result, const Request& request);
std::string toJson(const tune::TuneResult& result, const Request& request);

}  // namespace onnxopt::cli
