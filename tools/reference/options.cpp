#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tools/onnxopt/commands/commands.h"
#include "tools/onnxopt/flags/manual.h"
#include "tools/reference/markdown.h"
#include "tools/reference/pages.h"

namespace onnxopt::reference {
namespace {

std::string flagRow(const cli::Command& command, const cli::Flag& flag) {
  std::string meaning = prose(flag.help);
  std::string spelling = cli::spellingOf(flag);
  if (flag.repeat == cli::Repeat::AsList && !spelling.ends_with(",...")) spelling += ",...";
  if (flag.repeat == cli::Repeat::Allowed && !meaning.ends_with("Repeatable.")) {
    meaning += " Repeatable.";
  }
  if (flag.needs.starts_with("--") && cli::findFlag(command, flag.needs.substr(2)) != nullptr) {
    meaning += fmt::format(" Needs {}.", code(flag.needs));
  }
  return row({code(spelling), meaning});
}

std::string groupsOf(const cli::Command& command) {
  std::string text;
  for (const cli::FlagGroup& group : command.groups) {
    text += fmt::format("\n### {}\n", prose(group.title)) + header({"Option", "Meaning"});
    for (const cli::Flag& flag : group.flags) text += flagRow(command, flag);
  }
  return text;
}

/// A table of the flags that `main` lacks or explains differently, and the names of the others.
std::string differencesFrom(const cli::Command& main, const cli::Command& command) {
  std::string rows;
  std::vector<std::string> shared;
  for (const cli::FlagGroup& group : command.groups) {
    for (const cli::Flag& flag : group.flags) {
      const cli::Flag* namesake = cli::findFlag(main, flag.name);
      if (namesake != nullptr && namesake->help == flag.help) {
        shared.push_back(code("--" + flag.name));
      } else {
        rows += flagRow(command, flag);
      }
    }
  }
  return (rows.empty() ? "" : header({"Option", "Meaning"}) + rows) +
         fmt::format("\nAs for a single run: {}.\n", fmt::join(shared, ", "));
}

}  // namespace

std::string optionTables() {
  const cli::Command& main = cli::commands().front();
  std::string text;
  for (const cli::Command& command : cli::commands()) {
    const bool isMain = &command == &main;
    text += fmt::format("\n## {}\n\n{}\n\n{}\n", isMain ? "A single run" : command.name,
                        code(cli::synopsisOf(command)), prose(command.summary));
    text += isMain ? groupsOf(command) : differencesFrom(main, command);
  }
  return text;
}

}  // namespace onnxopt::reference
