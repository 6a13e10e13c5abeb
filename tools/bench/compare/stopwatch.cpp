// Runs a command, and prints its exit status, wall seconds, CPU seconds and peak KiB. A negative
// status is a signal. The command's own output goes to standard error.
//
// A child inherits its parent's peak memory, so the parent has to be as small as this.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace {

double toSeconds(const timeval& time) {
  return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_usec) / 1e6);
}

[[noreturn]] void becomeCommand(unsigned limit, char** command) {
  ::dup2(STDERR_FILENO, STDOUT_FILENO);
  ::alarm(limit);  // It survives the exec.
  ::execvp(command[0], command);
  std::perror(command[0]);
  std::_Exit(127);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) {
    std::fputs("Usage: bench_stopwatch LIMIT_SECONDS COMMAND...\n", stderr);
    return 2;
  }
  const auto limit = static_cast<unsigned>(std::strtoul(argv[1], nullptr, 10));
  const auto start = std::chrono::steady_clock::now();
  const pid_t child = ::fork();
  if (child == 0) becomeCommand(limit, argv + 2);

  int status = 0;
  rusage usage{};
  if (child < 0 || ::wait4(child, &status, 0, &usage) < 0) {
    std::perror("bench_stopwatch");
    return 1;
  }
  const std::chrono::duration<double> wall = std::chrono::steady_clock::now() - start;
  std::printf("%d %f %f %ld\n", WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
              wall.count(), toSeconds(usage.ru_utime) + toSeconds(usage.ru_stime), usage.ru_maxrss);
  return 0;
}
