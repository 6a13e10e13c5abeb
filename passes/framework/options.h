#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace onnxopt {

class Assessor;

enum class ExitRule : uint8_t { Entropy, MaxProbability };

struct EarlyExitOptions {
  std::vector<std::string> ramps = {};
  std::optional<ExitRule> rule = {};
  /// One for all ramps, or one each.
  std::vector<double> thresholds = {};
  std::optional<double> agreement = {};
};

struct PaddingOptions {
  std::optional<int64_t> padId = {};
  /// The input that holds the mask, or empty.
  std::string mask = {};
  /// The token embedding's node, table or output, or empty for the largest table.
  std::string embedding = {};
  double density = 0.9;
};

enum class Precision : uint8_t { Float16, Int8, Int4 };

struct PrecisionOptions {
  std::optional<Precision> type = {};
  /// The error that each output may have on the samples; see measure::Deviation.
  std::optional<double> maxError = {};
  /// The words of a command that scores a model, and how far that score may fall.
  std::vector<std::string> metric = {};
  double maxDrop = 0;
  /// The nodes and operator types that stay in float.
  std::vector<std::string> keep = {};
};

/// How the model is run, to check what changes its numbers.
struct MeasureOptions {
  /// False if it may run only where another option asks for that.
  bool enabled = true;
  /// Of generated samples.
  uint64_t seed = 0;
  /// Another libonnxruntime, or empty for ours.
  std::filesystem::path runtime = {};
  /// For each loading and each run.
  double timeoutSeconds = 600;
};

/// Which shapes of inner values are saved.
enum class ValueInfo : uint8_t { All, Safe, None };

/// What the passes are told.
struct PassOptions {
  /// Passes and groups, in order.
  std::vector<std::string> passes = {"default"};
  /// Passes and rules.
  std::vector<std::string> skip = {};
  /// Rules that are off by default.
  std::vector<std::string> enableRules = {};
  /// The bytes that a rewrite may add beyond those it releases.
  uint64_t foldLimit = 8192;
  /// 0 for all cores.
  unsigned threads = 0;
  std::vector<std::filesystem::path> sampleFiles = {};
  /// Checks the invariants of the IR after each pass, and prints it to standard error.
  bool debug = false;
  EarlyExitOptions earlyExit = {};
  PaddingOptions padding = {};
  PrecisionOptions precision = {};
  /// The part to keep of an output, in NumPy's syntax, by the output's name.
  std::map<std::string, std::string> outputSlices = {};
  /// The user's own rewrites.
  std::vector<std::filesystem::path> ruleFiles = {};
  /// Operators that the result must not have.
  std::vector<std::string> avoidOps = {};
  ValueInfo valueInfo = ValueInfo::Safe;
  /// Checks each node that a pass creates against its schema, as `debug` does too.
  bool checksNewNodes = false;
  MeasureOptions measure = {};
  /// Compares trial models with the original. Without one, --precision goes by its rules alone.
  Assessor* assessor = nullptr;
  /// See measure::Progress. It is called from the calling thread.
  std::function<void(std::string_view task, uint64_t done, uint64_t total)> progress = {};
};

}  // namespace onnxopt
