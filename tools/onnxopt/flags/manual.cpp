#include "tools/onnxopt/flags/manual.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "passes/pipeline/registry.h"
#include "tools/onnxopt/commands/commands.h"
#include "tools/onnxopt/output/table.h"
#include "tools/onnxopt/output/terminal.h"
#include "tools/onnxopt/version.h"

namespace onnxopt::cli {
namespace {

constexpr const char* kExitStatuses =
    "0 done, 1 bad model or I/O error, 2 bad usage, 3 not verified, 4 --check found changes";

/// A term, with its explanation wrapped in a column beside it.
std::string definition(const std::string& term, const std::string& explanation) {
  constexpr size_t kColumn = 28;
  constexpr size_t kWidth = 80;
  std::string text;
  std::string line = "  " + term;
  for (const std::string_view word : absl::StrSplit(explanation, ' ')) {
    const bool termOverflows =
        text.empty() && line.size() == term.size() + 2 && line.size() >= kColumn;
    if (termOverflows || line.size() + word.size() >= kWidth)
      text += std::exchange(line, "") + "\n";
    line.resize(std::max(line.size(), kColumn), ' ');
    line += fmt::format(" {}", word);
  }
  return text + line + "\n";
}

std::string roff(const std::string& text) {
  return "\\&" + absl::StrReplaceAll(text, {{"\\", "\\e"}, {"-", "\\-"}, {"'", "\\(aq"}});
}

std::string roffDefinition(const std::string& term, const std::string& explanation) {
  return fmt::format(".TP\n\\fB{}\\fR\n{}\n", roff(term), roff(explanation));
}

std::string roffOptions() {
  std::string page;
  for (const Command& command : commands()) {
    if (!command.name.empty()) {
      page += fmt::format(".SS {}\n{}\n", roff("onnxopt " + command.name), roff(command.summary));
    }
    const bool extendsMain = !command.name.empty() && findFlag(command, "passes") != nullptr;
    if (extendsMain) page += "It takes the options of a single run, and:\n";
    for (const FlagGroup& group :
         std::span(command.groups).last(extendsMain ? 1 : command.groups.size())) {
      if (command.name.empty()) page += fmt::format(".SS {}\n", roff(group.title));
      for (const Flag& flag : group.flags) page += roffDefinition(spellingOf(flag), flag.help);
    }
  }
  return page;
}

/// The words that complete the value of `flag`.
std::string choicesFor(const Flag& flag) {
  if (flag.value.find('|') != std::string::npos)
    return absl::StrReplaceAll(flag.value, {{"|", " "}});
  std::vector<std::string> words;
  if (flag.name == "passes") words = {"default", "none"};
  for (const CatalogueEntry& pass : passCatalogue()) {
    if (flag.value.starts_with("PASS")) words.push_back(pass.name);
    for (const CatalogueEntry& rule : pass.rules) {
      if (flag.name == (rule.byDefault ? "skip-passes" : "enable-rules"))
        words.push_back(rule.name);
    }
    for (const CatalogueEntry& feature : pass.features) {
      if (flag.name == "skip-passes") words.push_back(feature.name);
    }
  }
  return fmt::format("{}", fmt::join(words, " "));
}

constexpr const char* kCompletionScript = R"bash(# bash completion for onnxopt

_onnxopt() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} flag=${{COMP_WORDS[COMP_CWORD - 1]}} words head=
  # Bash makes three words of --flag=value.
  [[ $word == = ]] && word=
  [[ $flag == = ]] && flag=${{COMP_WORDS[COMP_CWORD - 2]}}
  case $flag in
{values}    *)
      if [[ $word == -* ]]; then
        case ${{COMP_WORDS[1]}} in
{flags}        esac
      elif ((COMP_CWORD == 1)); then
        mapfile -t COMPREPLY < <(compgen -W '{commands}' -- "$word"; compgen -f -- "$word")
        compopt -o filenames 2>/dev/null
        return 0
      fi
      ;;
  esac
  [[ $word == *,* ]] && head=${{word%,*}},
  mapfile -t COMPREPLY < <(compgen -P "$head" -W "$words" -- "${{word##*,}}")
}}

complete -o default -F _onnxopt onnxopt
)bash";

}  // namespace

std::string synopsisOf(const Command& command) {
  return fmt::format("onnxopt {}{}{} [options]", command.name, command.name.empty() ? "" : " ",
                     fmt::join(command.operands, " "));
}

std::string spellingOf(const Flag& flag) {
  return (flag.letter.empty() ? "--" : "-" + flag.letter + ", --") + flag.name +
         (flag.value.empty() ? "" : " " + flag.value);
}

std::string helpText(const Command& command) {
  std::string text =
      fmt::format("{} {}\n{}\n", emphasized("Usage:"), synopsisOf(command), command.summary);
  if (command.name.empty()) {
    text += fmt::format("\n{}\n", emphasized("Other commands, each with its own --help:"));
    for (const Command& other : std::span(commands()).subspan(1)) {
      text += definition(fmt::format("{} {}", other.name, fmt::join(other.operands, " ")),
                         other.summary);
    }
  }
  for (const FlagGroup& group : command.groups) {
    text += fmt::format("\n{}\n", emphasized(group.title + ":"));
    for (const Flag& flag : group.flags) text += definition(spellingOf(flag), flag.help);
  }
  return text + "\n" + definition("Exit status", kExitStatuses);
}

std::string passList() {
  Table table{{"Pass or rule", "Default", "What it does"}, "lll"};
  const auto add = [&](const std::string& indent, const CatalogueEntry& entry) {
    table.rows.push_back({indent + entry.name, entry.byDefault ? "on" : "off", entry.summary});
  };
  for (const CatalogueEntry& pass : passCatalogue()) {
    add("", pass);
    for (const CatalogueEntry& rule : pass.rules) add("  ", rule);
    for (const CatalogueEntry& feature : pass.features) add("  ", feature);
  }
  return toText({table});
}

std::string manPage() {
  std::string page = fmt::format(".TH ONNXOPT 1 \"\" \"onnxopt {}\"\n", version());
  page += ".SH NAME\nonnxopt \\- an offline ONNX graph optimizer\n.SH SYNOPSIS\n.nf\n";
  for (const Command& command : commands()) page += roff(synopsisOf(command)) + "\n";
  page +=
      ".fi\n.SH DESCRIPTION\n"
      "Rewrites a model into a smaller one with the same inputs, outputs and results.\n"
      "The weights may be absent. Files are written aside and renamed into place,\n"
      "so a failed run leaves the input and any earlier output whole.\n";
  page += ".SH OPTIONS\n" + roffOptions() + ".SH PASSES\n";
  for (const CatalogueEntry& pass : passCatalogue()) {
    page += roffDefinition(pass.name + (pass.byDefault ? "" : " (not in default)"), pass.summary);
  }
  page += ".SH ENVIRONMENT\n" + roffDefinition("NO_COLOR", "If not empty, turns colour off.");
  return page + ".SH EXIT STATUS\n" + roff(kExitStatuses) + ".\n";
}

std::string bashCompletion() {
  std::set<std::string> valueCases;
  std::string flagCases;
  std::vector<std::string> names;
  for (const Command& command : commands()) {
    if (!command.name.empty()) names.push_back(command.name);
    // The main command comes first, and its pattern must come last.
    flagCases.insert(
        0, fmt::format("          {}) words='{}' ;;\n", command.name.empty() ? "*" : command.name,
                       fmt::join(flagNames(command, "--"), " ")));
    for (const FlagGroup& group : command.groups) {
      for (const Flag& flag : group.flags) {
        const std::string choices = choicesFor(flag);
        if (!choices.empty())
          valueCases.insert(fmt::format("    --{}) words='{}' ;;\n", flag.name, choices));
      }
    }
  }
  return fmt::format(kCompletionScript, fmt::arg("values", fmt::join(valueCases, "")),
                     fmt::arg("flags", flagCases), fmt::arg("commands", fmt::join(names, " ")));
}

}  // namespace onnxopt::cli
