#pragma once

namespace onnxopt::tune {

/// While one lives, the first SIGINT is only noted. A later one does what it did before, and a
/// SIGINT that the program ignores stays ignored. Only one may exist at a time.
class Interruption {
 public:
  Interruption();
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

  static bool hasHappened();
};

}  // namespace onnxopt::tune
