#pragma once

#include "passes/framework/measuring.h"
#include "passes/pipeline/optimize.h"

namespace onnxopt {

/// How the result of a run with `options` is compared with its edited original.
VerifyOptions comparisonOf(const OptimizeOptions& options);

/// Holds the models of one run to its original: the trials of a pass, and then the result.
/// The original runs once for all of them.
class RunChecker final : public Assessor {
 public:
  /// `original` is the model before any conversion and pass, and `start` the one that the passes
  /// are given. `editChecks` say how to check the edits that led to `original`.
  RunChecker(std::shared_ptr<const Model> original, std::shared_ptr<const Model> start,
             IntendedChanges editChecks, OptimizeOptions options);

  const measure::SampleSet* samples(const PassReport& report) override;
  Verdict compare(const Model& trial, const PassReport& report, double maxError) override;
  double estimateErrorOf(const Model& trial, const PassReport& report) override;
  double scoreDropOf(const Model& trial) override;

  /// The verdict on the model that is about to be written, or none if nothing asks for one. If the
  /// result is at fault, the passes run again to find the rules to blame.
  std::optional<Verdict> check(Model& result, PassReport& report);

 private:
  const Verifier& verifierFor(const PassReport& report);
  VerifyOptions trialOptions(double maxError) const;
  std::unique_ptr<Model> finished(const Model& trial) const;
  std::unique_ptr<Model> rerun(PassOptions passes, PassReport& report) const;
  Verdict verify(Model& result, const PassReport& report);
  std::vector<std::string> rulesAtFault(const PassReport& report);
  double originalScore();
  std::string checkScore(Model& result, PassReport& report);

  std::shared_ptr<const Model> original_;
  std::shared_ptr<const Model> start_;
  IntendedChanges editChecks_;
  OptimizeOptions options_;
  VerifyOptions comparison_;

  /// The copy of the original that `verifier_` runs, prepared for `verifiedChanges_`.
  std::unique_ptr<Model> reference_;
  IntendedChanges verifiedChanges_;
  std::optional<Verifier> verifier_;
  /// The error that trials were held to, if any were compared.
  std::optional<double> trialBound_;
  std::optional<double> originalScore_;
};

}  // namespace onnxopt
