#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "ir/support/stopwatch.h"
#include "ir/support/temporary_folder.h"
#include "passes/tune/candidates.h"
#include "passes/tune/interruption.h"
#include "passes/tune/timer.h"

namespace onnxopt::tune {

/// Thrown wherever the search is when its time ends, or on SIGINT. It is no Error, as those make
/// one candidate fail.
struct SearchEnded : std::exception {};

/// Keeps the best candidate so far, and tries others against it. A candidate is timed first, and
/// its outputs are compared only if it would win.
class Contest {
 public:
  /// All three must outlive it. Throws Error if the edits or the samples do not suit the model.
  Contest(std::unique_ptr<Model>& model, const std::filesystem::path& output,
          const TuneOptions& options);
  Contest(const Contest&) = delete;
  Contest& operator=(const Contest&) = delete;
  ~Contest();

  /// The original after the user's edits.
  const Model& reference() const { return *reference_; }
  const measure::SampleSet& samples() const { return samples_; }
  bool holdsOut() const { return !check_.heldOut().empty(); }
  double spent() const { return Stopwatch(start_).lap(); }
  void note(std::string text) { result_.notes.push_back(std::move(text)); }

  /// Times the original, and the user's options alone. Returns whether those gave a model that is
  /// right, which the other methods need. All throw SearchEnded.
  bool open();

  const Flags& bestFlags() const;
  const Counts& bestCounts() const;
  /// What the best candidate's run would do with `step`. Empty if that fails.
  Counts countsWith(const Step& step);
  /// Tries `step` on top of `base`. Returns its speed over the best one's if it was timed and lost.
  std::optional<double> challenge(const Step& step, const Flags& base);

  /// Writes the best candidate, or the original if none is as fast.
  TuneResult finish();

 private:
  struct Candidate;

  void tick(std::string_view task);
  void deploy(Candidate& candidate);
  void deployOriginal();
  std::unique_ptr<Candidate> make(const Flags& flags, bool isWritten = true);
  Speed raceBest(Candidate& challenger);
  void crown(std::unique_ptr<Candidate> candidate);
  Accuracy attempt(const Step& step, const Flags& flags);
  void attemptUntilRight(const Step& step, Flags flags);
  void noteSamples();

  std::unique_ptr<Model>& model_;
  const std::filesystem::path& output_;
  const TuneOptions& options_;
  Stopwatch start_;
  TemporaryFolder folder_;
  Interruption interruption_;
  measure::Runner runner_;

  /// Whether the user's edits changed anything. It is set while `reference_` is made.
  bool isEdited_ = false;
  std::unique_ptr<Model> reference_;
  std::unique_ptr<Model> sized_;
  measure::SampleSet samples_;
  AccuracyCheck check_;

  std::unique_ptr<Candidate> original_;
  std::unique_ptr<Candidate> best_;
  std::optional<Timer> timer_;
  /// The last challenger's speed over the best one's, if it was timed and lost.
  std::optional<double> losingSpeed_;
  TuneResult result_;
  std::string activity_ = "the original";
  /// False while there is no model that could be written.
  bool mayEnd_;
  size_t files_ = 0;
};

}  // namespace onnxopt::tune
