#include "tools/onnxopt/output/terminal.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "ir/support/error.h"

namespace onnxopt::cli {
namespace {

using namespace std::chrono_literals;

int outputError = 0;

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool isTerminal(int descriptor) { return isatty(descriptor) != 0 && environment("TERM") != "dumb"; }

std::string styled(int descriptor, std::string_view style, std::string_view text) {
  if (!isTerminal(descriptor) || !environment("NO_COLOR").empty()) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", style, text);
}

bool write(std::FILE* stream, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() &&
         std::fflush(stream) == 0;
}

void printMessage(std::string_view style, std::string_view kind, std::string_view message) {
  write(stderr, fmt::format("onnxopt: {} {}\n", styled(STDERR_FILENO, style, kind), message));
}

}  // namespace

void reserveStandardStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

void print(std::string_view text) {
  if (!write(stdout, text)) outputError = errno;
}

void printWarning(std::string_view message) { printMessage("1;33", "warning:", message); }

void printError(std::string_view message) { printMessage("1;31", "error:", message); }

std::string emphasized(std::string_view text) { return styled(STDOUT_FILENO, "1", text); }

void finishOutput() {
  if (outputError == 0 || outputError == EPIPE) return;
  throw Error(fmt::format("cannot write to standard output: {}", std::strerror(outputError)));
}

ProgressBar::ProgressBar(bool wanted)
    : enabled_(wanted && isTerminal(STDERR_FILENO)),
      nextDraw_(std::chrono::steady_clock::now() + 300ms) {}

void ProgressBar::update(uint64_t done, uint64_t total, std::string_view label) {
  constexpr size_t kWidth = 30;
  const auto now = std::chrono::steady_clock::now();
  if (!enabled_ || (total > 0 && now < nextDraw_)) return;
  visible_ = true;
  if (total == 0) {
    write(stderr, fmt::format("\r{} ...\x1b[K", label));
    return;
  }
  nextDraw_ = now + 50ms;
  const std::string filled(kWidth * std::min(done, total) / total, '#');
  write(stderr, fmt::format("\r[{:<{}}] {}\x1b[K", filled, kWidth, label));
}

std::function<void(std::string_view, uint64_t, uint64_t)> ProgressBar::listener() {
  return [this](std::string_view task, uint64_t done, uint64_t total) {
    update(done, total, task);
    if (total > 0 && done == total) clear();
  };
}

void ProgressBar::clear() {
  if (!visible_) return;
  write(stderr, "\r\x1b[K");
  visible_ = false;
  nextDraw_ = {};
}

}  // namespace onnxopt::cli
