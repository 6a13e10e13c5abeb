#include "passes/runtime/child_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <utility>

#include "passes/runtime/refusal.h"

namespace onnxopt {
namespace {

[[noreturn]] void failToStart() {
  throw Error("cannot start a process for ONNX Runtime: " + std::generic_category().message(errno));
}

void silenceChild() {
  // A crash is an answer here, which the host program's handlers should not hear of.
  for (const int fatal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) std::signal(fatal, SIG_DFL);
  const rlimit noCore{};
  ::setrlimit(RLIMIT_CORE, &noCore);
  const int nowhere = ::open("/dev/null", O_WRONLY | O_CLOEXEC);
  ::dup2(nowhere, STDOUT_FILENO);
  ::dup2(nowhere, STDERR_FILENO);
}

/// How many bytes a read or a write moved.
size_t progressOf(ssize_t result) {
  if (result > 0) return static_cast<size_t>(result);
  if (result < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  throw Channel::Closed();
}

}  // namespace

void Channel::allow(double seconds) {
  start_ = std::chrono::steady_clock::now();
  seconds_ = seconds;
}

void Channel::await(bool toWrite) const {
  constexpr double kLongestPoll = 3600;
  // Nothing arrives while we write, except the news that the other process is gone.
  std::array<pollfd, 2> ends = {pollfd{from_, POLLIN, 0}, pollfd{to_, POLLOUT, 0}};
  for (int ready = 0; ready <= 0;) {
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start_;
    const double left = std::min(seconds_ - spent.count(), kLongestPoll);
    if (left <= 0) throw RuntimeTimeout(fmt::format("it took more than {} seconds", seconds_));
    ready = ::poll(ends.data(), toWrite ? 2 : 1, static_cast<int>(std::ceil(left * 1000)));
  }
  if (toWrite && (ends[0].revents & POLLHUP) != 0) throw Closed();
}

void Channel::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const size_t count = progressOf(::write(to_, bytes.data(), bytes.size()));
    if (count == 0) await(/*toWrite=*/true);
    bytes.remove_prefix(count);
  }
}

void Channel::read(std::span<char> bytes) {
  while (!bytes.empty()) {
    const size_t count = progressOf(::read(from_, bytes.data(), bytes.size()));
    if (count == 0) await(/*toWrite=*/false);
    bytes = bytes.subspan(count);
  }
}

void Channel::send(std::string_view text) {
  send(text.size());
  write(text);
}

std::string Channel::receiveText() {
  std::string text(receive<size_t>(), '\0');
  read(text);
  return text;
}

void Channel::send(const NamedTensors& tensors) {
  send(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    send(name);
    send(tensor->dtype());
    send(tensor->rank());
    for (const int64_t dim : tensor->dims()) send(dim);
    if (const auto* strings = tensor->strings()) {
      for (const std::string& text : *strings) send(text);
    } else {
      send(tensor->bytes().value().view());
    }
  }
}

NamedTensors Channel::receiveTensors() {
  NamedTensors tensors;
  for (auto left = receive<size_t>(); left > 0; --left) {
    TensorPtr& tensor = tensors[receiveText()];
    const auto dtype = receive<DType>();
    Ints dims(receive<size_t>());
    for (int64_t& dim : dims) dim = receive<int64_t>();
    if (dtype != DType::String) {
      tensor = Tensor::fromBytes(dtype, std::move(dims), receiveText());
      continue;
    }
    std::vector<std::string> strings(elementCountOf(dims).value());
    for (std::string& text : strings) text = receiveText();
    tensor = Tensor::fromStrings(std::move(dims), std::move(strings));
  }
  return tensors;
}

ChildProcess::Pipe::Pipe() {
  if (::pipe2(ends_.data(), O_CLOEXEC | O_NONBLOCK) != 0) failToStart();
}

ChildProcess::Pipe::~Pipe() {
  ::close(reader());
  closeWriter();
}

void ChildProcess::Pipe::closeWriter() {
  if (writer() >= 0) ::close(std::exchange(ends_[1], -1));
}

ChildProcess::ChildProcess(const std::function<void(Channel&)>& serve)
    : channel_(replies_.reader(), requests_.writer()) {
  pid_ = forkProcess(Lifetime::EndsWithParent, [&] {
    silenceChild();
    Channel toParent(requests_.reader(), replies_.writer());
    serve(toParent);
    return 0;
  });
  if (pid_ < 0) failToStart();
  replies_.closeWriter();
}

ChildProcess::~ChildProcess() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  causeOfDeath();
}

std::string ChildProcess::causeOfDeath() {
  return describeStatus(awaitProcess(std::exchange(pid_, 0)));
}

}  // namespace onnxopt
