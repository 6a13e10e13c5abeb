#include "tools/onnxopt/flags/command_line.h"

#include <CLI/CLI.hpp>

#include "ir/support/error.h"
#include "ir/support/suggest.h"

namespace onnxopt::cli {
namespace {

void declare(CLI::App& app, const Flag& flag, Settings& settings) {
  const std::string names = (flag.letter.empty() ? "--" : "-" + flag.letter + ",--") + flag.name;
  if (flag.value.empty()) {
    app.add_flag_function(
        names, [&](int64_t count) { settings[flag.name] = {count > 0 ? "true" : "false"}; });
    return;
  }
  const auto store = [&](const CLI::results_t& values) {
    if (flag.repeat == Repeat::Never && values.size() > 1) {
      throw UsageError("--" + flag.name + " is given more than once");
    }
    std::vector<std::string>& items = settings[flag.name];
    for (const std::string& value : values) {
      if (flag.repeat == Repeat::AsList) {
        appendItems(value, items);
      } else {
        items.push_back(value);
      }
    }
    return true;
  };
  app.add_option(names, CLI::callback_t(store))->type_name(flag.value)->take_all();
}

/// A shell variable that is not set leaves a flag without its value, and CLI11 would take the next
/// word instead: a model to write the report over, or the --verify that the run was to have.
void requireValues(const Command& command, std::span<const std::string> words) {
  for (size_t i = 0; i < words.size() && words[i] != "--"; ++i) {
    if (!words[i].starts_with("--")) continue;
    const bool endsEarly = words[i].ends_with('=');
    const Flag* flag = findFlag(command, words[i].substr(2, words[i].size() - (endsEarly ? 3 : 2)));
    if (flag == nullptr || flag->value.empty()) continue;
    if (endsEarly || i + 1 == words.size() || words[i + 1].starts_with("--")) {
      throw UsageError("--" + flag->name + " needs a value: " + flag->value);
    }
  }
}

std::vector<std::string> operandsAmong(const std::vector<std::string>& words,
                                       const Command& command) {
  std::vector<std::string> operands;
  bool flagsEnded = false;
  for (const std::string& word : words) {
    if (flagsEnded || !word.starts_with('-')) {
      operands.push_back(word);
    } else if (word == "--") {
      flagsEnded = true;
    } else {
      const std::string name = word.substr(0, word.find('='));
      const std::string hint = suggestion(name, flagNames(command, "--"));
      throw UsageError("there is no option " + quote(name) +
                       (hint.empty() ? "; see --help" : hint));
    }
  }
  return operands;
}

}  // namespace

Arguments parseArguments(const Command& command, std::span<const std::string> words) {
  requireValues(command, words);
  Arguments arguments;
  CLI::App app;
  app.set_help_flag();
  app.allow_extras();
  for (const FlagGroup& group : command.groups) {
    for (const Flag& flag : group.flags) declare(app, flag, arguments.settings);
  }
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::ParseError& error) {
    throw UsageError(printable(error.what()));
  }
  arguments.operands = operandsAmong(app.remaining(), command);
  return arguments;
}

void appendItems(const std::string& list, std::vector<std::string>& items) {
  items.emplace_back();
  for (const char letter : list) {
    if (letter != ',') {
      items.back() += letter;
    } else if (items.back().ends_with('\\')) {
      items.back().back() = ',';
    } else {
      items.emplace_back();
    }
  }
}

const Flag* findFlag(const Command& command, const std::string& name) {
  for (const FlagGroup& group : command.groups) {
    for (const Flag& flag : group.flags) {
      if (flag.name == name) return &flag;
    }
  }
  return nullptr;
}

std::vector<std::string> flagNames(const Command& command, const std::string& prefix) {
  std::vector<std::string> names;
  for (const FlagGroup& group : command.groups) {
    for (const Flag& flag : group.flags) names.push_back(prefix + flag.name);
  }
  return names;
}

}  // namespace onnxopt::cli
