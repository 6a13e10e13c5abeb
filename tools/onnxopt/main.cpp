#include <csignal>
#include <optional>

#include "tools/onnxopt/commands/commands.h"
#include "tools/onnxopt/commands/failure.h"
#include "tools/onnxopt/flags/manual.h"
#include "tools/onnxopt/flags/request.h"
#include "tools/onnxopt/output/terminal.h"
#include "tools/onnxopt/version.h"

namespace onnxopt::cli {
namespace {

/// The answer to a flag that asks about the tool itself.
std::optional<std::string> information(const Command& command, const Settings& settings) {
  if (settings.contains("help")) return helpText(command);
  if (settings.contains("version")) return "onnxopt " + version() + "\n";
  if (settings.contains("list-passes")) return passList();
  if (settings.contains("man-page")) return manPage();
  if (settings.contains("bash-completion")) return bashCompletion();
  return std::nullopt;
}

int dispatch(std::span<const std::string> words) {
  const Command* named = words.empty() || words[0].empty() ? nullptr : findCommand(words[0]);
  const Command& command = named != nullptr ? *named : commands().front();
  const Arguments arguments = parseArguments(command, words.subspan(named != nullptr ? 1 : 0));
  if (const auto text = information(command, arguments.settings)) {
    print(*text);
    return kDone;
  }
  return command.run(makeRequest(command, arguments));
}

}  // namespace
}  // namespace onnxopt::cli

int main(int argc, char** argv) {
  using namespace onnxopt::cli;
  reserveStandardStreams();
  // A closed pipe or a file size limit must fail a write, so that cleaning up still happens.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const int status = dispatch(std::vector<std::string>(argv + 1, argv + argc));
    finishOutput();
    return status;
  } catch (...) {
    const Failure failure = currentFailure();
    printError(failure.message);
    return failure.status;
  }
}
