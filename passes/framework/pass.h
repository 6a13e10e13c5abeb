#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ir/model.h"
#include "passes/framework/stage.h"

namespace onnxopt {

class Evaluator;
class IntendedChange;
class RuleSet;
struct PassOptions;

struct PassRecord {
  std::string name;
  size_t changes = 0;
  double seconds = 0;
  /// How often each of its rules fired.
  std::map<std::string, size_t> rules = {};
};

/// What the passes have to tell the user. All text is safe to print.
struct PassReport {
  std::vector<PassRecord> passes;
  std::vector<std::string> warnings;
  /// Lines for the summary.
  std::vector<std::string> notes;
  /// How many nodes were left as they are, by reason: "their data is missing".
  std::map<std::string, size_t> skipped;
  /// Numbers for the JSON report, by field name: "bytes_packed".
  std::map<std::string, double> figures;
  /// What the passes changed on purpose, which verification must allow for.
  std::vector<std::shared_ptr<const IntendedChange>> intendedChanges;
};

/// What a whole-graph pass works with. The graphs are sorted on entry, and Constant nodes have
/// become constants. The manager sorts them again afterwards.
struct PassContext {
  Model& model;
  const PassOptions& options;
  PassReport& report;
  Evaluator& evaluator;
  /// Sorts, infers types, and applies the rules of the passes that have run so far until nothing
  /// changes. Only graph inputs, pinned nodes and the positions of graph outputs are sure to
  /// survive.
  std::function<void()> simplify;
  /// Whether a pass that relayoutsWeights has been reached.
  bool mayRelayoutWeights = false;
  /// Whether a later stage has turned rules off.
  bool someRulesHaveEnded = false;
};

/// What puts a pass into a run.
enum class Trigger : uint8_t {
  /// Its name, or the group `default`.
  Default,
  /// Its name, or Pass::isRequested, which puts it first.
  Name,
  /// An option of its own; see Pass::isRequested.
  Option,
  /// Any other pass, whose work it finishes.
  AnyPass,
};

/// A step of a whole-graph pass that can be skipped by name, as a rule can.
struct PassFeature {
  std::string_view name;
  std::string_view summary;
};

/// A set of rules, a function over the whole model, or both.
struct Pass {
  std::string_view name;
  std::string_view summary;
  Stage stage = Stage::Canonicalize;
  Trigger trigger = Trigger::Default;
  /// For Trigger::Option, and optional for Trigger::Name.
  bool (*isRequested)(const PassOptions&) = nullptr;
  void (*addRules)(RuleSet&) = nullptr;
  /// Its rules stay on from when it is reached until the end of this stage.
  Stage rulesLastThrough = Stage::Restructure;
  /// Returns the number of changes.
  size_t (*run)(PassContext&) = nullptr;
  /// Optional. Where it says no, the pass is passed over and its neighbours share a worklist. Types
  /// may not have been inferred yet.
  bool (*isNeeded)(const Model&) = nullptr;
  /// `run` looks for these in PassOptions::skip.
  std::vector<PassFeature> features = {};
  /// Lets the canonicalizing and restructuring passes after it go first, as its result would hide
  /// their work.
  bool runsLate = false;
  /// Has the default passes' rules run again after it, so that a second run finds nothing to do.
  bool isFollowedByRules = false;
  /// Whether it runs the model, and so has a use for PassOptions::sampleFiles.
  bool readsSamples = false;
  /// Whether it allows every rule to rearrange weights of any size.
  bool relayoutsWeights = false;
};

}  // namespace onnxopt
