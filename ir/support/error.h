#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace onnxopt {

/// A bad model or a failed read or write. The message names the cause and what to do.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A request that cannot be met as asked: an unknown pass, a name that the model lacks.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// `text` with control characters and invalid UTF-8 escaped, so that it is safe on a terminal.
std::string printable(std::string_view text);

/// `text` made printable, shortened if it is very long, and put in single quotes.
std::string quote(std::string_view text);

}  // namespace onnxopt
