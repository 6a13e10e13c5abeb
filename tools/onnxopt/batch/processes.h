#pragma once

#include <cstddef>
#include <functional>
#include <string>

namespace onnxopt::cli {

struct ProcessResult {
  /// What the task returned.
  std::string output;
  /// Empty unless the process died first, and then a phrase: "was ended by signal 9 (Killed)".
  std::string abnormalEnd;
};

/// Runs `task(0)` to `task(count - 1)`, each in a forked process and `limit` at a time, so that no
/// crash reaches another. Calls `finished` here as each ends. The caller must have no other
/// threads.
void runInProcesses(size_t count, size_t limit, const std::function<std::string(size_t)>& task,
                    const std::function<void(size_t, const ProcessResult&)>& finished);

}  // namespace onnxopt::cli
