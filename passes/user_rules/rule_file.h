#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/model.h"

namespace onnxopt::user_rules {

/// A function of the domain `find`, and its namesake in `replace`. Their inputs and outputs
/// correspond by position.
struct UserRule {
  std::string name;
  /// The file, which owns all the rest.
  std::shared_ptr<const Model> file;
  const Function* pattern = nullptr;
  const Function* replacement = nullptr;
  /// The pattern's nodes other than constants, each before those that it reads. All lead to the
  /// first, which is the root.
  std::vector<const Node*> nodes = {};
  /// The inputs that a model could compute from one of the pattern's outputs.
  std::vector<const Value*> lateInputs = {};
};

/// The rules of all `files`, in order. Throws UsageError, which names the file, the rule and the
/// cause, or Error if a file cannot be read or parsed.
std::vector<UserRule> loadRules(std::span<const std::filesystem::path> files);

/// The version of `domain` that `function` is written in, or 0.
int64_t versionIn(const Function& function, std::string_view domain);

/// The row of the operator table for a node of a rule, whatever opset its file imports.
inline Op knownOp(const Node& node) { return findOp(node.opName().type, node.opName().domain); }

}  // namespace onnxopt::user_rules
