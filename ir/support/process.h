#pragma once

#include <absl/functional/function_ref.h>
#include <sys/types.h>

#include <cstdint>
#include <string>

// Running a function in a copy of this process.

namespace onnxopt {

enum class Lifetime : uint8_t {
  /// The child is killed when its parent ends, as nobody would wait for its work.
  EndsWithParent,
  /// The child gets a session of its own, and so outlives whatever kills the parent or its group.
  Detached,
};

/// Forks. The child exits with the status that `body` returns, without flushing streams or running
/// destructors, and aborts if `body` throws. Returns the child's id, or -1 with errno set.
pid_t forkProcess(Lifetime lifetime, absl::FunctionRef<int()> body) noexcept;

/// Waits for the child `pid` to end, and returns the status that waitpid gives.
int awaitProcess(pid_t pid);

/// How a process with that status ended: "Segmentation fault", or "exit status 1".
std::string describeStatus(int status);

}  // namespace onnxopt
