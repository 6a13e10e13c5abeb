#include "passes/tune/interruption.h"

#include <atomic>
#include <csignal>
#include <optional>

#include "ir/support/stopwatch.h"

namespace onnxopt::tune {
namespace {

std::atomic<bool> wasInterrupted = false;
void (*earlierHandler)(int) = SIG_DFL;

void noteInterruption(int signal) {
  // A wrapper such as `timeout` forwards a signal that its process group has had already.
  constexpr double kEchoSeconds = 1;
  static std::optional<Stopwatch> sinceFirst;
  if (!wasInterrupted.exchange(true) || !sinceFirst) {
    sinceFirst.emplace();
  } else if (Stopwatch(*sinceFirst).lap() > kEchoSeconds) {
    std::signal(signal, earlierHandler);
    std::raise(signal);
  }
}

}  // namespace

Interruption::Interruption() {
  wasInterrupted = false;
  earlierHandler = std::signal(SIGINT, noteInterruption);
  if (earlierHandler == SIG_IGN) std::signal(SIGINT, SIG_IGN);
}

Interruption::~Interruption() { std::signal(SIGINT, earlierHandler); }

bool Interruption::hasHappened() { return wasInterrupted; }

}  // namespace onnxopt::tune
