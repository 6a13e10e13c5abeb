#include "ir/support/temporary_folder.h"

#include <absl/cleanup/cleanup.h>
#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <system_error>

#include "ir/support/error.h"

namespace onnxopt {
namespace {

constexpr std::array kEndingSignals{SIGINT, SIGTERM, SIGHUP};

std::atomic<const char*> liveFolder = nullptr;

// A signal handler may not allocate, as readdir and std::filesystem do.
void removeFilesIn(const char* folder) {
  const int descriptor = ::open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  alignas(dirent64) std::array<char, 4096> entries{};
  for (long size = 0;
       (size = ::syscall(SYS_getdents64, descriptor, entries.data(), entries.size())) > 0;) {
    for (long offset = 0; offset < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&entries[offset]);
      ::unlinkat(descriptor, entry->d_name, 0);
      offset += entry->d_reclen;
    }
  }
  ::close(descriptor);
}

void removeFolderAndEnd(int signal) {
  // A child process may still be adding a file.
  constexpr int kAttempts = 3;
  for (int i = 0; i < kAttempts && ::rmdir(liveFolder) != 0; ++i) removeFilesIn(liveFolder);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

/// Leaves alone a signal that the program ignores, or handles itself.
void replaceHandlers(void (*from)(int), void (*to)(int)) {
  for (const int signal : kEndingSignals) {
    struct sigaction current{};
    ::sigaction(signal, nullptr, &current);
    if (current.sa_handler == from) std::signal(signal, to);
  }
}

}  // namespace

TemporaryFolder::TemporaryFolder(const std::filesystem::path& parent) {
  sigset_t ending;
  sigset_t before;
  ::sigemptyset(&ending);
  for (const int signal : kEndingSignals) ::sigaddset(&ending, signal);
  ::pthread_sigmask(SIG_BLOCK, &ending, &before);
  const absl::Cleanup unblock = [&] { ::pthread_sigmask(SIG_SETMASK, &before, nullptr); };

  std::string name =
      (parent.empty() ? std::filesystem::temp_directory_path() : parent) / ".onnxopt-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) {
    throw Error(fmt::format("cannot create {}: {}", printable(name),
                            std::generic_category().message(errno)));
  }
  path_ = name;
  liveFolder = path_.c_str();
  replaceHandlers(SIG_DFL, removeFolderAndEnd);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
  replaceHandlers(removeFolderAndEnd, SIG_DFL);
}

}  // namespace onnxopt
