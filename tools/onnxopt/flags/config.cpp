#include "tools/onnxopt/flags/config.h"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>

#include "ir/support/error.h"
#include "ir/support/suggest.h"
#include "tools/onnxopt/flags/glob.h"
#include "tools/onnxopt/flags/request.h"
#include "tools/onnxopt/output/files.h"

namespace onnxopt::cli {
namespace {

class ConfigReader {
 public:
  ConfigReader(const std::filesystem::path& path, const Command& command)
      : path_(path), command_(command) {}

  Config read() {
    const toml::table file = parse();
    for (const auto& [key, node] : file) {
      if (key == "models") {
        readTables(node);
      } else {
        readKey(key, node, config_.settings);
      }
    }
    return config_;
  }

 private:
  std::string originOf(const toml::source_region& where) const {
    return printable(fmt::format("{}:{}", path_.string(), where.begin.line));
  }

  [[noreturn]] void refuse(const toml::source_region& where, std::string_view why) const {
    throw UsageError(originOf(where) + ": " + printable(why));
  }

  void readKey(const toml::key& key, const toml::node& node, Settings& settings) const {
    const Flag& flag = flagFor(key);
    std::vector<std::string> values = valuesOf(flag, node);
    checkValues(flag, values, node);
    for (std::string& value : values) anchorPath(flag, value);
    if (!settings.emplace(flag.name, std::move(values)).second) {
      refuse(key.source(), flag.name + " is set twice");
    }
  }

  void readTables(const toml::node& models) {
    constexpr std::string_view kForm = R"(expected a table such as [models."decoder*.onnx"])";
    if (!models.is_table()) refuse(models.source(), kForm);
    // The library sorts keys by name.
    std::map<toml::source_position, ModelTable> byPosition;
    for (const auto& [glob, node] : *models.as_table()) {
      if (!node.is_table() || glob.empty()) refuse(node.source(), kForm);
      if (node.as_table()->contains("onnx")) refuse(glob.source(), "a name with dots needs quotes");
      byPosition.emplace(glob.source().begin, readTable(glob, *node.as_table()));
    }
    for (auto& [position, table] : byPosition) config_.tables.push_back(std::move(table));
  }

  ModelTable readTable(const toml::key& glob, const toml::table& keys) {
    ModelTable table{std::string(glob.str()), originOf(glob.source())};
    for (const auto& [key, node] : keys) {
      const Flag& flag = flagFor(key);
      if (flag.isForWholeRun) {
        config_.warnings.push_back(
            fmt::format("{}: {} concerns the whole run, and counts only outside the tables",
                        originOf(key.source()), flag.name));
      } else if (!flag.value.empty() && node.value_exact<bool>() == false) {
        table.unset.insert(flag.name);
      } else {
        readKey(key, node, table.settings);
      }
    }
    return table;
  }

  toml::table parse() const {
    const std::string text = readSmallFile(path_);
    if (text.find('\0') != std::string::npos) {
      throw UsageError(printable(path_.string()) + ": is UTF-16 or binary; save it as UTF-8");
    }
    try {
      return toml::parse(text);
    } catch (const toml::parse_error& error) {
      refuse(error.source(), error.description());
    }
  }

  const Flag& flagFor(const toml::key& key) const {
    std::string name(key.str());
    std::ranges::replace(name, '_', '-');
    const Flag* flag = findFlag(command_, name);
    if (flag == nullptr) {
      refuse(key.source(),
             "there is no option " + quote(key.str()) + suggestion(name, flagNames(command_, "")));
    }
    if (flag->apply == nullptr) refuse(key.source(), name + " is for the command line only");
    return *flag;
  }

  std::vector<std::string> valuesOf(const Flag& flag, const toml::node& node) const {
    if (flag.value.empty() != node.is_boolean()) {
      refuse(node.source(), fmt::format("{} takes {}", flag.name,
                                        flag.value.empty() ? "true or false" : flag.value));
    }
    std::vector<std::string> values;
    if (node.is_string() && flag.repeat == Repeat::AsList) {
      appendItems(textOf(node), values);
    } else if (node.is_value()) {
      values.push_back(textOf(node));
    } else if (flag.form == Form::Assignment && node.is_homogeneous<int64_t>() && node.is_array()) {
      // A shape without a name.
      values.push_back(joinedTextOf(node));
    } else if (node.is_array() && flag.repeat != Repeat::Never) {
      for (const toml::node& item : *node.as_array()) values.push_back(textOf(item));
    } else if (node.is_table() &&
               (flag.form == Form::Assignment || flag.form == Form::AssignmentOrFile)) {
      for (const auto& [name, item] : *node.as_table()) {
        values.push_back(fmt::format("{}={}", name.str(), joinedTextOf(item)));
      }
    } else {
      refuse(node.source(), fmt::format("{} takes {}", flag.name, flag.value));
    }
    return values;
  }

  /// Once the values are merged with the command line's, an error could no longer name their line.
  void checkValues(const Flag& flag, const std::vector<std::string>& values,
                   const toml::node& node) const {
    try {
      Request trial;
      for (const std::string& value : values) applyFlag(flag, value, trial);
    } catch (const UsageError& error) {
      refuse(node.source(), error.what());
    }
  }

  std::string joinedTextOf(const toml::node& node) const {
    if (!node.is_array()) return textOf(node);
    std::string text;
    for (const toml::node& item : *node.as_array()) text += "," + joinedTextOf(item);
    return text.erase(0, 1);
  }

  std::string textOf(const toml::node& node) const {
    if (const auto* text = node.as_string()) return text->get();
    if (const auto* integer = node.as_integer()) return fmt::to_string(integer->get());
    if (const auto* real = node.as_floating_point()) return fmt::to_string(real->get());
    if (const auto* truth = node.as_boolean()) return fmt::to_string(truth->get());
    refuse(node.source(), "expected text or a number; a name with dots needs quotes");
  }

  void anchorPath(const Flag& flag, std::string& value) const {
    const size_t start = startOfPathIn(flag, value);
    if (start >= value.size()) return;
    value = value.substr(0, start) + (path_.parent_path() / value.substr(start)).string();
  }

  const std::filesystem::path& path_;
  const Command& command_;
  Config config_;
};

}  // namespace

size_t startOfPathIn(const Flag& flag, const std::string& value) {
  if (flag.form == Form::Path) return 0;
  const size_t equals = value.find('=');
  const bool namesFile = flag.form == Form::AssignmentOrFile && equals != std::string::npos &&
                         equals == value.find("=@");
  return namesFile ? equals + 2 : std::string::npos;
}

std::vector<const ModelTable*> Config::tablesFor(const std::filesystem::path& model) const {
  std::vector<const ModelTable*> matching;
  for (const ModelTable& table : tables) {
    if (matchesGlob(table.glob, model)) matching.push_back(&table);
  }
  return matching;
}

Settings Config::settingsWith(const std::vector<const ModelTable*>& matching) const {
  Settings merged = settings;
  for (const ModelTable* table : matching) {
    for (const std::string& name : table->unset) merged.erase(name);
    for (const auto& [name, values] : table->settings) merged[name] = values;
  }
  return merged;
}

Config readConfig(const std::filesystem::path& path, const Command& command) {
  return ConfigReader(path, command).read();
}

}  // namespace onnxopt::cli
