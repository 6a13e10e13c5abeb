#include "tools/onnxopt/tune/tune_output.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "tools/onnxopt/commands/commands.h"
#include "tools/onnxopt/flags/spelling.h"
#include "tools/onnxopt/output/json_values.h"
#include "tools/onnxopt/output/table.h"
#include "tools/onnxopt/output/terminal.h"
#include "tools/onnxopt/tune/plain_settings.h"

namespace onnxopt::cli {
namespace {

using tune::Ending;
using tune::Outcome;
using tune::Trial;
using tune::TuneResult;

// In the order of their enumerations.
constexpr std::array kOutcomes = {"original", "kept",   "no-gain",    "slower",
                                  "wrong",    "failed", "unfinished", "needs-consent"};
constexpr std::array kEndings = {"finished", "out-of-time", "interrupted"};

std::vector<std::string> optionsOf(const Trial& trial) {
  return wordsOf(commands().front(), trial.flags);
}

/// A path that the command line cannot take for a flag or a command.
std::string asOperand(const std::filesystem::path& path) {
  const bool misleads = path.native().starts_with('-') || findCommand(path.native()) != nullptr;
  return (misleads ? "./" : "") + path.string();
}

std::vector<std::string> commandOf(const TuneResult& result, const Request& request) {
  std::vector<std::string> words =
      wordsOf(commands().front(), plainSettings(request, result.trials[result.winner].flags));
  words.insert(words.begin(),
               {"onnxopt", asOperand(request.operands[0]), asOperand(request.operands[1])});
  return words;
}

// A lossy model may show no error on the samples, as when it gives labels, and is still not exact.
std::string errorText(const Trial& trial, const Request& request) {
  if (!trial.error) return "";
  const Settings settings = plainSettings(request, trial.flags);
  const bool isLossy = trial.outcome != Outcome::Original &&
                       (settings.contains("precision") || settings.contains("exit-agreement"));
  return isLossy ? fmt::format("{:.3g}", *trial.error) : "exact";
}

Table trialsOf(const TuneResult& result, const Request& request) {
  constexpr double kBarWidth = 16;
  double fastest = 1;
  for (const Trial& trial : result.trials) fastest = std::max(fastest, trial.speedup.value_or(0));
  Table table{{"", "Speed", "", "Error", "Size", "Result", "Options"}, "rrlrrll"};
  for (size_t i = 0; i < result.trials.size(); ++i) {
    const Trial& trial = result.trials[i];
    const bool isDefault = trial.flags.empty() && trial.outcome != Outcome::Original;
    table.rows.push_back(
        {fmt::to_string(i), trial.speedup ? fmt::format("{:.2f}x", *trial.speedup) : "",
         std::string(std::lround(kBarWidth * trial.speedup.value_or(0) / fastest), '#'),
         errorText(trial, request), trial.bytes ? formatBytes(*trial.bytes) : "",
         i == result.winner ? "written" : kOutcomes.at(static_cast<size_t>(trial.outcome)),
         isDefault ? "default" : shellLine(optionsOf(trial))});
  }
  return table;
}

std::vector<std::string> remarksOn(const TuneResult& result) {
  std::vector<std::string> lines;
  for (size_t i = 0; i < result.trials.size(); ++i) {
    const Trial& trial = result.trials[i];
    if (trial.outcome == Outcome::NeedsConsent) {
      lines.push_back(fmt::format(
          "Candidate {} gains, but {}. To allow that, give tune its options", i, trial.reason));
    } else if (!trial.reason.empty()) {
      lines.push_back(fmt::format("Candidate {} {}: {}", i,
                                  trial.outcome == Outcome::Wrong ? "is wrong" : "failed",
                                  trial.reason));
    }
  }
  lines.insert(lines.end(), result.notes.begin(), result.notes.end());
  if (result.ending == Ending::OutOfTime)
    lines.emplace_back("The time ran out; more --seconds may find a faster model");
  if (result.ending == Ending::Interrupted) lines.emplace_back("The search was interrupted");
  return lines;
}

std::string conclusionOf(const TuneResult& result, const Request& request) {
  const Trial& winner = result.trials[result.winner];
  std::string speed = "the original, as no candidate was shown to be as fast";
  if (winner.outcome != Outcome::Original) {
    speed = winner.speedup ? fmt::format("{:.2f}x as fast as the original{}", *winner.speedup,
                                         result.isBeyondNoise ? "" : ", which is within the noise")
                           : "not timed";
  }
  return fmt::format("Wrote {}: {}", printable(request.operands[1].string()), speed);
}

}  // namespace

std::string toText(const TuneResult& result, const Request& request) {
  std::string text = toText({trialsOf(result, request)}) + "\n";
  for (const std::string& line : remarksOn(result)) text += line + "\n";
  return fmt::format("{}\n{}\nThis command gives the same model:\n  {}\n", text,
                     emphasized(conclusionOf(result, request)),
                     shellLine(commandOf(result, request)));
}

std::string toMarkdown(const TuneResult& result, const Request& request) {
  Table remarks{{"Notes"}, "l", {{conclusionOf(result, request)}}};
  for (const std::string& line : result.warnings) remarks.rows.push_back({line});
  for (const std::string& line : remarksOn(result)) remarks.rows.push_back({line});
  const Table command{{"Command"}, "l", {{shellLine(commandOf(result, request))}}};
  return toMarkdown({trialsOf(result, request), remarks, command});
}

std::string toJson(const TuneResult& result, const Request& request) {
  const auto candidate = [](const Trial& trial) -> Json {
    return {{"options", optionsOf(trial)},
            {"outcome", kOutcomes.at(static_cast<size_t>(trial.outcome))},
            {"reason", textOrNull(trial.reason)},
            {"speedup", numberOrNull(trial.speedup)},
            {"seconds", numberOrNull(trial.latencySeconds)},
            {"error", numberOrNull(trial.error)},
            {"bytes", trial.bytes ? Json(*trial.bytes) : Json()}};
  };
  const Trial& winner = result.trials[result.winner];
  return jsonDocument({{"input", request.operands[0].string()},
                       {"output", request.operands[1].string()},
                       {"candidates", arrayOf(result.trials, candidate)},
                       {"winner", result.winner},
                       {"speedup", numberOrNull(winner.speedup)},
                       {"within_noise", !result.isBeyondNoise},
                       {"error", numberOrNull(winner.error)},
                       {"command", commandOf(result, request)},
                       {"ending", kEndings.at(static_cast<size_t>(result.ending))},
                       {"notes", result.notes},
                       {"warnings", result.warnings},
                       {"seconds", result.seconds}});
}

}  // namespace onnxopt::cli
