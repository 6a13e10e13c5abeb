#include "tools/onnxopt/version.h"

namespace onnxopt::cli {

std::string version() { return ONNXOPT_VERSION; }

}  // namespace onnxopt::cli
