#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "tools/onnxopt/flags/request.h"

namespace onnxopt::cli {

struct BatchFiles;

/// The options of each model of a batch: the command line's, then those of the tables that match
/// it, then the rest of the configuration file.
class ModelRequests {
 public:
  /// Throws UsageError for a table that matches no model, and an option that does nothing for any.
  ModelRequests(const Request& batch, const BatchFiles& files);

  const Request& of(const std::filesystem::path& model) const { return byModel_.at(model)->second; }

  /// "FILE:LINE: " if a table gives `model` the option `name`, and otherwise empty.
  std::string originOf(const std::filesystem::path& model, const std::string& name) const;

 private:
  using ByTables = std::map<std::vector<const ModelTable*>, Request>;

  ByTables byTables_;
  std::map<std::filesystem::path, ByTables::const_iterator> byModel_;
};

}  // namespace onnxopt::cli
