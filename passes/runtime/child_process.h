#pragma once

#include <array>
#include <chrono>
#include <cmath>
#include <exception>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "ir/io/samples/samples.h"
#include "ir/support/process.h"

namespace onnxopt {

/// One end of a pair of pipes between two copies of this program. Its methods throw RuntimeTimeout
/// after the deadline, and Channel::Closed once the other process is gone.
class Channel {
 public:
  struct Closed : std::exception {};

  /// Does not own the descriptors.
  Channel(int from, int to) : from_(from), to_(to) {}

  /// Sets the deadline. At first there is none.
  void allow(double seconds);

  template <typename T>
    requires std::is_scalar_v<T>
  void send(T value) {
    write({reinterpret_cast<const char*>(&value), sizeof(T)});
  }
  void send(std::string_view text);
  void send(const NamedTensors& tensors);

  template <typename T>
  T receive() {
    T value{};
    read({reinterpret_cast<char*>(&value), sizeof(T)});
    return value;
  }
  std::string receiveText();
  NamedTensors receiveTensors();

 private:
  void write(std::string_view bytes);
  void read(std::span<char> bytes);
  void await(bool toWrite) const;

  int from_;
  int to_;
  std::chrono::steady_clock::time_point start_;
  double seconds_ = HUGE_VAL;
};

/// A fork of this process that prints nothing, dumps no core, and ends with this object.
class ChildProcess {
 public:
  /// The child calls `serve`, and then exits. Throws Error.
  explicit ChildProcess(const std::function<void(Channel&)>& serve);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  Channel& channel() { return channel_; }
  /// Waits for a child whose channel has closed, and says how it ended: "Segmentation fault".
  std::string causeOfDeath();

 private:
  class Pipe {
   public:
    Pipe();
    Pipe(const Pipe&) = delete;
    Pipe& operator=(const Pipe&) = delete;
    ~Pipe();

    int reader() const { return ends_[0]; }
    int writer() const { return ends_[1]; }
    void closeWriter();

   private:
    std::array<int, 2> ends_{};
  };

  /// The parent keeps both ends, so that writing to a dead child raises no SIGPIPE.
  Pipe requests_;
  Pipe replies_;
  Channel channel_;
  pid_t pid_ = 0;
};

}  // namespace onnxopt
