#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

// How commands and flags are described. One table of these drives parsing, configuration files,
// help, the man page and shell completion.

namespace onnxopt::cli {

struct Request;

/// One value of a flag.
using Text = const std::string&;

enum class Repeat : uint8_t {
  Never,
  Allowed,
  /// It may be repeated, and each value may be a list with commas.
  AsList,
};

/// What a flag's values are, as far as a configuration file must know.
enum class Form : uint8_t {
  Word,
  /// In a configuration file, it is relative to that file.
  Path,
  /// NAME=VALUE, for which a configuration file may have a table.
  Assignment,
  /// The same, where a value that starts with '@' is a Path.
  AssignmentOrFile,
};

/// For Flag::needs: any option that has the model run.
inline constexpr const char* kNeedsRuns = "runs";

struct Flag {
  /// Without dashes.
  std::string name;
  /// What stands for its value in help: "FILE", "N", or choices such as "a|b". Empty for a switch.
  std::string value = {};
  Form form = Form::Word;
  std::string help;
  /// Gets each value in turn. Throws UsageError with a phrase on what is wrong with it.
  void (*apply)(Request&, const std::string&) = nullptr;
  Repeat repeat = Repeat::Never;
  /// Its one-letter form, or empty.
  std::string letter = {};
  /// The pass, or the flag with its dashes, without which it would do nothing. Or kNeedsRuns.
  std::string needs = {};
  /// Whether it cannot differ between the models of a batch.
  bool isForWholeRun = false;
};

struct FlagGroup {
  std::string title;
  std::vector<Flag> flags;
  /// Whether these decide what a run writes, so that a batch redoes its work when they change.
  bool affectsResult = true;
};

struct Command {
  /// Empty for the main command.
  std::string name;
  /// As in help: "IN.onnx OUT.onnx".
  std::vector<std::string> operands;
  std::string summary;
  std::vector<FlagGroup> groups;
  /// Returns the exit status.
  int (*run)(const Request&) = nullptr;
};

/// The values of each flag that was given, by its name. A switch is "true" or "false".
using Settings = std::map<std::string, std::vector<std::string>>;

struct Arguments {
  std::vector<std::string> operands;
  Settings settings;
};

/// Sorts `words` into operands and settings, without judging the values. Throws UsageError.
Arguments parseArguments(const Command& command, std::span<const std::string> words);

/// Splits `list` at commas. A name that contains one spells it "\,".
void appendItems(const std::string& list, std::vector<std::string>& items);

/// Null if `command` has no such flag.
const Flag* findFlag(const Command& command, const std::string& name);

/// The names of the flags of `command`, each after `prefix`.
std::vector<std::string> flagNames(const Command& command, const std::string& prefix);

}  // namespace onnxopt::cli
