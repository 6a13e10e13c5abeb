#pragma once

#include <absl/functional/function_ref.h>

#include <cmath>
#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>

#include "passes/runtime/isolated_session.h"

namespace onnxopt::measure {

class SampleSet;

/// Hears how much of a task is done. A total of 0 is unknown, and `done == total` otherwise ends
/// it.
using Progress = std::function<void(std::string_view task, uint64_t done, uint64_t total)>;

/// The one way to run a user's model: in a child process, under the user's settings.
/// Its methods throw RuntimeRefusal.
struct Runner {
  /// 0 for all cores.
  unsigned threads = 0;
  /// Another libonnxruntime, or empty for ours.
  std::filesystem::path runtime = {};
  /// For each loading and each run.
  double timeoutSeconds = HUGE_VAL;
  Progress progress = {};

  IsolatedSession load(std::string_view task, Model& model, IsolationOptions how = {}) const;
  /// Loads the file that `model` was read from, as an application would.
  std::unique_ptr<IsolatedSession> deploy(std::string_view task, Model& model,
                                          IsolationOptions how = {}) const;

  /// Runs `model` on one sample after another, and hands `visit` the outputs of each.
  void sweep(std::string_view task, Model& model, const SampleSet& samples,
             absl::FunctionRef<void(size_t sample, NamedTensors outputs)> visit,
             IsolationOptions how = {}) const;

  void report(std::string_view task, uint64_t done, uint64_t total) const {
    if (progress) progress(task, done, total);
  }
};

}  // namespace onnxopt::measure
