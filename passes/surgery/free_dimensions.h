#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "passes/surgery/interface_edits.h"

namespace onnxopt::surgery {

/// Makes fixed axes of the inputs dynamic: those of a picture, and those along which each index
/// then gives what it gave before. Returns the check of that for verification, or null if they all
/// were dynamic already. Adds to `notes`. Throws UsageError for a wrong request, and Error where
/// the model mixes those indices or is tied to the old size.
std::shared_ptr<const IntendedChange> freeDimensions(
    Model& model, const std::map<std::string, std::vector<InputAxis>>& axesByName,
    std::vector<std::string>& notes);

}  // namespace onnxopt::surgery
