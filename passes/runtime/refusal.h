#pragma once

#include <string>
#include <string_view>

#include "ir/support/error.h"

namespace onnxopt {

/// The runtime would not load or run a model.
class RuntimeRefusal : public Error {
 public:
  using Error::Error;
};

/// The runtime's process died. Only an IsolatedSession survives to say so.
class RuntimeCrash : public RuntimeRefusal {
 public:
  using RuntimeRefusal::RuntimeRefusal;
};

/// An IsolatedSession ran out of time.
class RuntimeTimeout : public RuntimeRefusal {
 public:
  using RuntimeRefusal::RuntimeRefusal;
};

/// A message of the runtime's as one printable line, without the source files, C++ signatures and
/// failed conditions that it puts in front of a cause.
std::string plainMessage(std::string_view message);

}  // namespace onnxopt
