#pragma once

#include <ctime>
#include <utility>

namespace onnxopt {

class Stopwatch {
 public:
  /// A coarse clock is far cheaper to read, and advances in ticks of a few milliseconds. Summed
  /// over very many short laps it samples them, as a profiler does.
  enum class Clock : clockid_t { Fine = CLOCK_MONOTONIC, Coarse = CLOCK_MONOTONIC_COARSE };

  explicit Stopwatch(Clock clock = Clock::Fine) : clock_(clock), start_(now()) {}

  /// The seconds since the last lap, or since construction.
  double lap() {
    const double end = now();
    return end - std::exchange(start_, end);
  }

 private:
  double now() const {
    timespec time{};
    ::clock_gettime(static_cast<clockid_t>(clock_), &time);
    return static_cast<double>(time.tv_sec) + (1e-9 * static_cast<double>(time.tv_nsec));
  }

  Clock clock_;
  double start_;
};

}  // namespace onnxopt
