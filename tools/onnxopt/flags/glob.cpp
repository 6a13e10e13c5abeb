#include "tools/onnxopt/flags/glob.h"

#include <absl/strings/str_split.h>
#include <fnmatch.h>

#include <string>
#include <vector>

namespace onnxopt::cli {

bool matchesGlob(std::string_view glob, const std::filesystem::path& path) {
  const auto partsOf = [](std::string_view text) -> std::vector<std::string> {
    return absl::StrSplit(text, '/',
                          [](std::string_view part) { return !part.empty() && part != "."; });
  };
  const std::vector<std::string> parts = partsOf(path.native());
  const bool isAnchored = glob.starts_with('/') || glob.starts_with("./");
  // Whether the patterns so far can use up exactly this many parts.
  std::vector<bool> reaches(parts.size() + 1, !isAnchored);
  reaches[0] = true;
  for (const std::string& pattern : partsOf(glob)) {
    std::vector<bool> next(reaches.size());
    next[0] = pattern == "**" && reaches[0];
    for (size_t i = 0; i < parts.size(); ++i) {
      next[i + 1] = pattern == "**"
                        ? next[i] || reaches[i + 1]
                        : reaches[i] && fnmatch(pattern.c_str(), parts[i].c_str(), 0) == 0;
    }
    reaches = std::move(next);
  }
  return reaches.back();
}

}  // namespace onnxopt::cli
