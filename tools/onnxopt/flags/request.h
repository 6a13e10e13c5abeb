#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "passes/pipeline/optimize.h"
#include "tools/onnxopt/flags/command_line.h"
#include "tools/onnxopt/flags/config.h"

namespace onnxopt::cli {

/// Part `index` of `count`, from 1.
struct Shard {
  size_t index = 1;
  size_t count = 1;
};

/// What the user asked for, checked and in its final types.
struct Request {
  /// As many as the command has. The output of a run that writes none may repeat the input.
  std::vector<std::filesystem::path> operands;
  OptimizeOptions options;
  /// The flags that decide the result, each as "--name=value", in a fixed order.
  std::vector<std::string> resultFlags;

  std::filesystem::path config;
  /// What the command line and that file say, from which a batch derives each model's request.
  Settings typed;
  Config configured;
  /// Both together.
  Settings settings;

  bool check = false;
  std::vector<std::filesystem::path> reports;
  std::filesystem::path depfile;
  bool quiet = false;
  bool verbose = false;

  /// 0 for all cores.
  unsigned jobs = 0;
  Shard shard;
  std::vector<std::string> excludes;
  bool shareWeights = false;
  bool force = false;
  bool copyOtherFiles = false;

  /// For each model.
  double benchSeconds = 3;
  bool profile = false;

  /// For the whole search.
  double tuneSeconds = 300;
  std::filesystem::path savedConfig;
  /// Of so many sample files, the last is not used. 0 to use all.
  size_t holdOut = 0;

  bool json = false;
  std::optional<std::string> tensor;
  bool listNodes = false;
  std::optional<std::string> around;
};

/// Throws UsageError, which names the flag and the value.
void applyFlag(const Flag& flag, const std::string& value, Request& request);

/// Applies each of `settings` that is a flag of `command`. Throws UsageError.
void applySettings(const Command& command, const Settings& settings, Request& request);

/// Those of `settings` that must have an effect, given the command line's.
Settings settingsToCheck(const Settings& typed, const Settings& settings);

/// Why `flag` would have no effect among `settings`, which gave `request`. Empty if it would.
std::string whyIdle(const Command& command, const Flag& flag, const Settings& settings,
                    const Request& request);

/// Throws UsageError if options contradict each other, or if one of `checked`, which are some of
/// `settings`, has no effect.
void checkCombinations(const Command& command, const Settings& checked, const Settings& settings,
                       const Request& request);

/// Adds the configuration file's settings, and checks everything that can be checked without a
/// model. Throws UsageError.
Request makeRequest(const Command& command, const Arguments& arguments);

/// The files other than the model that the result depends on: samples, rules and input values.
std::vector<std::filesystem::path> filesNamedBy(const OptimizeOptions& options);

/// `files`, then those of filesNamedBy, then the configuration file.
std::vector<std::filesystem::path> withOptionFiles(std::vector<std::filesystem::path> files,
                                                   const Request& request);

/// The reports, the dependency file and the configuration to save.
std::vector<std::filesystem::path> sideFiles(const Request& request);

/// Throws if one of those cannot be written, or would replace one of `inputs` or the output model.
void checkSideFiles(const Request& request, std::vector<std::filesystem::path> inputs);

}  // namespace onnxopt::cli
