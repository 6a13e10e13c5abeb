#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <filesystem>
#include <map>

#include "passes/pipeline/registry.h"
#include "tools/onnxopt/output/files.h"
#include "tools/reference/markdown.h"
#include "tools/reference/pages.h"

namespace onnxopt::reference {
namespace {

/// The `///` comment above each `rules.add(`, by the first string of that statement: the name.
using Comments = std::map<std::string, std::string>;

void addComments(const std::string& source, Comments& comments) {
  std::string comment;
  for (std::string_view line : absl::StrSplit(source, '\n')) {
    line = absl::StripAsciiWhitespace(line);
    if (line.starts_with("/// ")) {
      comment += line.substr(comment.empty() ? 4 : 3);
      continue;
    }
    if (line.starts_with("rules.add(") && !comment.empty()) {
      const size_t name = source.find('"', line.data() - source.data()) + 1;
      comments[source.substr(name, source.find('"', name) - name)] = comment;
    }
    comment.clear();
  }
}

Comments ruleComments() {
  Comments comments;
  for (const auto& entry : std::filesystem::recursive_directory_iterator("passes")) {
    if (entry.path().extension() == ".cpp") addComments(cli::readSmallFile(entry), comments);
  }
  return comments;
}

std::string defaultOf(const CatalogueEntry& entry) { return entry.byDefault ? "on" : "**off**"; }

}  // namespace

std::string ruleTables() {
  Comments comments = ruleComments();
  std::string passes = header({"Pass", "Default", "What it does"});
  std::string sections;
  for (CatalogueEntry& pass : passCatalogue()) {
    pass.rules.insert(pass.rules.end(), pass.features.begin(), pass.features.end());
    const std::string title =
        pass.rules.empty() ? code(pass.name) : fmt::format("[`{0}`](#{0})", pass.name);
    passes += row({title, defaultOf(pass), prose(pass.summary)});
    if (pass.rules.empty()) continue;
    sections += fmt::format("\n## {}\n", pass.name) +
                header({"Rule", "Default", "What it does", "Details and conditions"});
    for (const CatalogueEntry& rule : pass.rules) {
      sections += row({code(rule.name), defaultOf(rule), prose(rule.summary), comments[rule.name]});
    }
  }
  return passes + sections;
}

}  // namespace onnxopt::reference
