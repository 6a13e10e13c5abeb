#pragma once

#include <optional>
#include <string>
#include <vector>

#include "passes/tune/tune.h"
#include "passes/tune/worker.h"

// What is worth trying. No step contradicts or repeats an option in `given`, which are the user's.

namespace onnxopt::tune {

/// Of so many sample files, one is kept from calibration.
inline constexpr size_t kHoldOutPeriod = 4;

/// Options to add to those of the best candidate so far.
struct Step {
  /// A few words, for showing progress.
  std::string name;
  Flags flags;
  /// How it changes what callers see, which rules it out as the winner. Empty if it does not.
  std::string consequence = {};
};

/// `flags` with the step's: lists grow, and single values are replaced.
Flags withStep(Flags flags, const Flags& step);

/// Whether the user allows any error.
bool allowsLoss(const PassOptions& given);
/// Whether the user names ramps, and leaves their thresholds to the search.
bool leavesExitsOpen(const PassOptions& given);
/// Whether --passes none would leave `model` as it is, apart from the edits of its interface, and
/// still do all that the user asks for.
bool allowsOriginal(const Model& model, const OptimizeOptions& given);

/// What the user's options need to run at all. Throws UsageError if nothing would do.
Flags firstFlags(const PassOptions& given, bool holdsOut);

/// Padding elimination and a newer opset. `model` must have its types inferred.
std::vector<Step> structuralSteps(const Model& model, const OptimizeOptions& given);

/// The rules that are off by default.
std::vector<std::string> optionalRules(const PassOptions& given);

/// Leaving out each default rewrite that can lose, and that `counts` shows to have been made.
std::vector<Step> omissionSteps(const Counts& counts);

/// Changes of the interface that all `samples` would allow. `model` must have its types inferred.
std::vector<Step> interfaceSteps(const Model& model, const OptimizeOptions& given,
                                 const measure::SampleSet& samples);

/// A way to choose the thresholds for each exit rule.
std::vector<Step> exitSteps(const PassOptions& given, bool holdsOut);

/// Each lower precision that may pay on requests like `samples`. `raisableOpset` is the model's,
/// unless the user chose one.
std::vector<Step> precisionSteps(const PassOptions& given, const measure::SampleSet& samples,
                                 bool holdsOut, std::optional<int64_t> raisableOpset = {});

/// `flags` with a stricter aim for calibration, after they missed the user's bound as `accuracy`
/// tells. Absent if that would not help.
std::optional<Flags> tightened(Flags flags, const PassOptions& used, const PassOptions& given,
                               const Accuracy& accuracy);

}  // namespace onnxopt::tune
