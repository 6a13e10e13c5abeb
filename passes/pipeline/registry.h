#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/model.h"
#include "passes/framework/options.h"
#include "passes/framework/pass.h"

// The passes that exist, and how options choose among them.

namespace onnxopt {

/// Every pass. Those that run without being named do so in this order.
std::span<const Pass> allPasses();

/// Throws UsageError, with a suggestion, if `options` names a pass or rule that does not exist.
void checkPassNames(const PassOptions& options);

/// Named passes keep the user's order, except that lowering and finishing come last. Surgery that
/// an option asks for comes first.
std::vector<const Pass*> scheduleOf(const PassOptions& options);

/// runSchedule, on the schedule of `options`.
PassReport runPasses(Model& model, const PassOptions& options);

struct CatalogueEntry {
  std::string name;
  std::string summary;
  bool byDefault = true;
  std::vector<CatalogueEntry> rules = {};
  std::vector<CatalogueEntry> features = {};
};

/// Every pass with its rules, the default ones in their order.
std::vector<CatalogueEntry> passCatalogue();

}  // namespace onnxopt
