// Preloaded into onnxopt by the tests of faults. It counts the calls that change files, and
// lets the one numbered $FAULT_STEP go wrong as $FAULT_KIND says:
//
//   kill        the process is killed just before it
//   kill-first  the process that was started is killed, even if one of its children makes the call
//   once        it fails
//   always      it fails, and so does each later call of the same function
//
// With $FAULT_NO_TMPFILE=1, the file system seems to have no nameless files.

#undef _FORTIFY_SOURCE  // which defines some of these functions inline

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace {

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

const pid_t kFirstProcess = ::getpid();

bool goesWrong(std::string_view function) {
  static long step = 0;
  static std::string_view broken;
  if (function == broken) return true;
  if (std::to_string(++step) != setting("FAULT_STEP")) return false;
  std::fprintf(stderr, "fault in %.*s\n", static_cast<int>(function.size()), function.data());
  if (setting("FAULT_KIND") == "kill") std::raise(SIGKILL);
  if (setting("FAULT_KIND") == "kill-first") return ::kill(kFirstProcess, SIGKILL) != 0;
  if (setting("FAULT_KIND") == "always") broken = function;
  return true;
}

template <typename Function, typename... Arguments>
auto forward(Function* /*signature*/, const char* name, bool isStep, Arguments... arguments) {
  auto* real = reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
  if (!isStep || !goesWrong(name)) return real(arguments...);
  errno = ENOSPC;
  return decltype(real(arguments...)){-1};
}

}  // namespace

extern "C" {

int open(const char* path, int flags, ...) {
  const bool isNameless = (flags & O_TMPFILE) == O_TMPFILE;
  if (isNameless && setting("FAULT_NO_TMPFILE") == "1") {
    errno = EOPNOTSUPP;
    return -1;
  }
  const bool creates = isNameless || (flags & O_CREAT) != 0;
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return forward(open, "open", creates, path, flags, mode);
}

ssize_t write(int file, const void* bytes, size_t size) {
  return forward(write, "write", file > STDERR_FILENO, file, bytes, size);
}

// NOLINTNEXTLINE(readability-identifier-naming)
ssize_t copy_file_range(int from, off_t* fromOffset, int to, off_t* toOffset, size_t size,
                        unsigned flags) {
  return forward(copy_file_range, "copy_file_range", true, from, fromOffset, to, toOffset, size,
                 flags);
}

int fsync(int file) { return forward(fsync, "fsync", true, file); }

int linkat(int fromFolder, const char* from, int toFolder, const char* to, int flags) noexcept {
  return forward(linkat, "linkat", true, fromFolder, from, toFolder, to, flags);
}

int rename(const char* from, const char* to) noexcept {
  return forward(rename, "rename", true, from, to);
}

int unlink(const char* path) noexcept { return forward(unlink, "unlink", true, path); }

}  // extern "C"
