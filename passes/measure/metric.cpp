#include "passes/measure/metric.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>
#include <vector>

#include "ir/io/save.h"
#include "ir/support/error.h"
#include "ir/support/temporary_folder.h"
#include "ir/tensor/data_file.h"
#include "passes/runtime/child_process.h"

namespace onnxopt::measure {
namespace {

namespace fs = std::filesystem;

/// The last line of a file that is not blank. A progress bar ends its lines with a carriage return.
std::string lastLineOf(const fs::path& path) {
  const std::string text = DataFile::open(path)->contents();
  const std::string_view stripped = absl::StripAsciiWhitespace(text);
  return std::string(stripped.substr(stripped.find_last_of("\r\n") + 1));
}

/// Returns the status that waitpid gives.
int runCommand(std::vector<std::string> words, const fs::path& output, const fs::path& errors) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t streams;
  posix_spawnattr_t attributes;
  ::posix_spawn_file_actions_init(&streams);
  ::posix_spawnattr_init(&attributes);
  const absl::Cleanup release = [&] {
    ::posix_spawn_file_actions_destroy(&streams);
    ::posix_spawnattr_destroy(&attributes);
  };
  constexpr int kWrite = O_WRONLY | O_CREAT | O_TRUNC;
  ::posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&streams, STDOUT_FILENO, output.c_str(), kWrite, 0600);
  ::posix_spawn_file_actions_addopen(&streams, STDERR_FILENO, errors.c_str(), kWrite, 0600);
  // onnxopt ignores SIGPIPE, which a pipeline in the command must not inherit.
  sigset_t restored;
  ::sigemptyset(&restored);
  ::sigaddset(&restored, SIGPIPE);
  ::posix_spawnattr_setsigdefault(&attributes, &restored);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);

  pid_t pid = 0;
  if (const int error =
          ::posix_spawnp(&pid, arguments[0], &streams, &attributes, arguments.data(), environ)) {
    throw Error(fmt::format("--metric: cannot run {}: {}", quote(words[0]),
                            std::generic_category().message(error)));
  }
  return awaitProcess(pid);
}

double scoreIn(const TemporaryFolder& folder, std::span<const std::string> command,
               const fs::path& model) {
  std::vector<std::string> words;
  for (const std::string& word : command)
    words.push_back(absl::StrReplaceAll(word, {{kModelPlaceholder, fs::absolute(model).string()}}));
  const fs::path output = folder.path() / ".stdout";
  const fs::path errors = folder.path() / ".stderr";
  if (const int status = runCommand(std::move(words), output, errors); status != 0) {
    const std::string said = lastLineOf(errors);
    throw Error(fmt::format("--metric: {} failed ({}){}", quote(command[0]), describeStatus(status),
                            said.empty() ? "" : ": " + quote(said)));
  }
  const std::string line = lastLineOf(output);
  double score = 0;
  if (absl::SimpleAtod(line, &score)) return score;
  throw Error(fmt::format("--metric: the last line that {} printed is {}, and not a number",
                          quote(command[0]), quote(line)));
}

}  // namespace

double scoreFile(std::span<const std::string> command, const fs::path& model) {
  return scoreIn(TemporaryFolder(), command, model);
}

double scoreModel(std::span<const std::string> command, Model& model) {
  const TemporaryFolder folder(model.spillFolder);
  const fs::path path = folder.path() / "model.onnx";
  saveModel(model, path);
  return scoreIn(folder, command, path);
}

}  // namespace onnxopt::measure
