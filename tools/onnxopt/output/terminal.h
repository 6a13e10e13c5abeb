#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

// Results go to standard output, and everything else to standard error. Callers pass text that is
// safe to print.

namespace onnxopt::cli {

/// Call it first. A file that was opened later would otherwise get the number of a closed standard
/// stream, and with it the messages. Writing to such a stream still fails.
void reserveStandardStreams();

void print(std::string_view text);
void printWarning(std::string_view message);
void printError(std::string_view message);

/// `text` in bold, if standard output shows colour.
std::string emphasized(std::string_view text);

/// Throws Error if results were lost. A reader that stopped listening, as `head` does, lost none.
void finishOutput();

/// Shows on a terminal once the work has taken a while, and vanishes with this object.
class ProgressBar {
 public:
  explicit ProgressBar(bool wanted);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  /// A total of 0 is for work of unknown length, and shows `label` alone.
  void update(uint64_t done, uint64_t total, std::string_view label);
  /// For measure::Progress. It must not outlive the bar.
  std::function<void(std::string_view task, uint64_t done, uint64_t total)> listener();
  /// Makes room for a message. The next update brings the bar back.
  void clear();

 private:
  bool enabled_;
  bool visible_ = false;
  std::chrono::steady_clock::time_point nextDraw_;
};

}  // namespace onnxopt::cli
