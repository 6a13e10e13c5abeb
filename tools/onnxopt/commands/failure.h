#pragma once

#include <string>

namespace onnxopt::cli {

struct Failure {
  int status;
  /// Safe to print.
  std::string message;
};

/// What the exception that is being handled means to the user.
Failure currentFailure();

}  // namespace onnxopt::cli
