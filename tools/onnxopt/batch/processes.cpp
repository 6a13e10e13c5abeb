#include "tools/onnxopt/batch/processes.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <map>
#include <system_error>

#include "ir/support/process.h"

namespace onnxopt::cli {
namespace {

/// The mailbox is a file in memory. Unlike a pipe it never fills up, so nobody has to poll.
struct Child {
  size_t task;
  int mailbox;
};

int checked(int result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

pid_t start(const Child& child, const std::function<std::string(size_t)>& task) {
  const pid_t pid = forkProcess(Lifetime::EndsWithParent, [&] {
    const std::string output = task(child.task);
    return write(child.mailbox, output.data(), output.size()) == std::ssize(output) ? 0 : 1;
  });
  return checked(pid, "cannot start a job");
}

ProcessResult collect(const Child& child, int status) {
  ProcessResult result;
  struct stat file{};
  checked(fstat(child.mailbox, &file), "cannot read a job's result");
  result.output.resize(file.st_size);
  checked(pread(child.mailbox, result.output.data(), result.output.size(), 0),
          "cannot read a job's result");
  close(child.mailbox);
  if (WIFSIGNALED(status)) {
    result.abnormalEnd =
        fmt::format("was ended by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
  } else if (WEXITSTATUS(status) != 0) {
    result.abnormalEnd = fmt::format("ended with status {}", WEXITSTATUS(status));
  }
  return result;
}

}  // namespace

void runInProcesses(size_t count, size_t limit, const std::function<std::string(size_t)>& task,
                    const std::function<void(size_t, const ProcessResult&)>& finished) {
  // If our own parent left this ignored, children would vanish without a status.
  std::signal(SIGCHLD, SIG_DFL);
  std::map<pid_t, Child> running;
  for (size_t next = 0; next < count || !running.empty();) {
    if (next < count && running.size() < limit) {
      const Child child{next++, checked(memfd_create("result", MFD_CLOEXEC), "cannot start a job")};
      running.emplace(start(child, task), child);
      continue;
    }
    int status = 0;
    if (const auto ended = running.extract(checked(wait(&status), "cannot wait for a job"))) {
      finished(ended.mapped().task, collect(ended.mapped(), status));
    }
  }
}

}  // namespace onnxopt::cli
