#pragma once

#include <string>
#include <vector>

#include "passes/framework/options.h"
#include "passes/framework/pass.h"

namespace onnxopt {

/// Throws UsageError, with a suggestion, if `options` names a pass or rule that does not exist.
void checkPassNames(const PassOptions& options);

/// Runs the passes. Afterwards the model is sorted, and its node count is what saving will write.
PassReport runPasses(Model& model, const PassOptions& options);

struct CatalogueEntry {
  std::string name;
  std::string summary;
  bool byDefault = true;
  std::vector<CatalogueEntry> rules = {};
};

/// Every pass with its rules, the default ones in their order.
std::vector<CatalogueEntry> passCatalogue();

}  // namespace onnxopt
