#include "ir/support/process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>

namespace onnxopt {

pid_t forkProcess(Lifetime lifetime, absl::FunctionRef<int()> body) noexcept {
  const pid_t parent = ::getpid();
  if (const pid_t child = ::fork(); child != 0) return child;
  if (lifetime == Lifetime::Detached) {
    ::setsid();
  } else {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    // The parent may have ended before that request.
    if (::getppid() != parent) ::_exit(1);
  }
  ::_exit(body());
}

int awaitProcess(pid_t pid) {
  int status = 0;
  while (::waitpid(pid, &status, 0) < 0 && errno == EINTR) continue;
  return status;
}

std::string describeStatus(int status) {
  if (WIFSIGNALED(status)) return ::strsignal(WTERMSIG(status));
  return "exit status " + std::to_string(WEXITSTATUS(status));
}

}  // namespace onnxopt
