#pragma once

#include <cmath>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>

#include "passes/runtime/runtime_session.h"

namespace onnxopt {

class Channel;
class ChildProcess;

struct IsolationOptions {
  /// Whether the runtime's optimizations are on, with the weights as initializers.
  bool asDeployed = false;
  /// Another libonnxruntime, or empty for ours.
  std::filesystem::path library = {};
  /// The time limit for loading, and for each run.
  double timeoutSeconds = HUGE_VAL;
  /// Optional. Edits the child's copy of the model before it is loaded, and leaves it sorted.
  std::function<void(Model&)> edit = {};
  /// Outputs that stay in the child, each with the input that it becomes on the next run.
  std::map<std::string, std::string> carried = {};
  SessionOptions session = {};
};

/// A model loaded in ONNX Runtime in a child process, so that it can neither crash nor hang us, and
/// all its memory is given back. After a crash or a timeout, the next run loads it again.
/// All methods throw RuntimeRefusal, of which RuntimeCrash and RuntimeTimeout are kinds.
class IsolatedSession {
 public:
  /// Sorts `model`, which must outlive the session. Random operators get seeds.
  explicit IsolatedSession(Model& model, IsolationOptions options = {});
  /// Always as deployed, with the runtime reading the file itself.
  IsolatedSession(const std::filesystem::path& file, IsolationOptions options);
  IsolatedSession(const IsolatedSession&) = delete;
  IsolatedSession& operator=(const IsolatedSession&) = delete;
  ~IsolatedSession();

  double loadSeconds() const { return loadSeconds_; }

  /// See RuntimeSession for these three.
  NamedTensors run(const NamedTensors& feed);
  double time(const NamedTensors& feed);
  void writeProfile();

 private:
  enum class Command : uint8_t { Run, Time, WriteProfile };

  void start();
  void serve(Channel& channel) const;
  Channel& request(Command command, const NamedTensors& feed);
  template <typename Action>
  auto watching(Action action);

  IsolationOptions options_;
  std::function<std::unique_ptr<RuntimeSession>()> load_;
  std::unique_ptr<ChildProcess> child_;
  double loadSeconds_ = 0;
};

/// Calls `action` in a child process, so only the files that it writes last. Throws RuntimeRefusal
/// if it throws, and RuntimeCrash if it dies.
void runIsolated(const std::function<void()>& action);

}  // namespace onnxopt
