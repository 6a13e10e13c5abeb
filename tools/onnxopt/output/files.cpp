#include "tools/onnxopt/output/files.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "ir/support/error.h"
#include "passes/pipeline/optimize.h"

namespace onnxopt::cli {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const fs::path& path, std::string_view action, std::string_view why) {
  throw Error(fmt::format("{}: cannot {} it: {}", printable(path.string()), action, why));
}

/// Renaming over such a path would replace the link or the device, as with /dev/stdout.
bool isWrittenDirectly(const fs::path& path) {
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(path, ignored);
  return fs::exists(status) && !fs::is_regular_file(status);
}

bool isOpenAs(const fs::path& path, int descriptor) {
  struct stat named{};
  struct stat open{};
  return ::stat(path.c_str(), &named) == 0 && ::fstat(descriptor, &open) == 0 &&
         named.st_dev == open.st_dev && named.st_ino == open.st_ino;
}

fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path result = fs::weakly_canonical(fs::absolute(path), error);
  return error ? path : result;
}

/// Make and Ninja agree on how to escape only a few characters, and the rest would run as syntax.
std::string escapedForMake(const fs::path& path) {
  const std::string text = path.string();
  if (printable(text) != text || text.find_first_of("\\;|=%*?[<>&'\"`^") != std::string::npos ||
      text.starts_with('~') || text.ends_with(')')) {
    throw Error("--depfile cannot name " + quote(text) + " to both Make and Ninja; rename it");
  }
  return absl::StrReplaceAll(text, {{" ", "\\ "}, {"#", "\\#"}, {":", "\\:"}, {"$", "$$"}});
}

}  // namespace

std::string readSmallFile(const fs::path& path) {
  constexpr size_t kLargest = 64U << 20U;
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::string piece(4096, '\0'); file && text.size() <= kLargest;) {
    file.read(piece.data(), std::ssize(piece));
    text.append(piece, 0, file.gcount());
  }
  if (!file.eof()) fail(path, "read", file ? "it is too large" : std::strerror(errno));
  return text;
}

void checkWritable(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored) || !path.has_filename()) {
    fail(path, "write", "it is a folder; name a file");
  }
  if (isWrittenDirectly(path)) return;
  const fs::path parent = nearestExistingParent(path);
  if (!fs::is_directory(parent, ignored))
    fail(path, "write", quote(parent.string()) + " is not a folder");
  if (access(parent.c_str(), W_OK | X_OK) != 0) fail(path, "write", std::strerror(errno));
}

void checkTargets(std::span<const fs::path> targets, std::span<const fs::path> others) {
  if (targets.empty()) return;
  std::vector<fs::path> taken;
  for (const fs::path& other : others) taken.push_back(resolved(other));
  for (const fs::path& target : targets) {
    checkWritable(target);
    if (std::ranges::count(taken, resolved(target)) > 0) {
      throw UsageError(printable(target.string()) +
                       ": this run needs that file for something else; choose another name");
    }
    taken.push_back(resolved(target));
  }
}

void writeSmallFile(const fs::path& path, std::string_view contents) {
  if (isWrittenDirectly(path)) {
    // Standard output may be a file that already holds the summary.
    std::ofstream file(path, path.parent_path() == "/dev" ? std::ios::app : std::ios::trunc);
    if (!(file << contents << std::flush)) fail(path, "write", std::strerror(errno));
    return;
  }
  io::StagedFile file(path);
  file.write(contents);
  file.commit();
}

void PendingFiles::add(const fs::path& path, std::string contents) {
  if (!isWrittenDirectly(path)) {
    io::StagedFile& file = staged_.emplace_back(path);
    file.write(contents);
    file.flush();
  } else if (isOpenAs(path, STDOUT_FILENO) || isOpenAs(path, STDERR_FILENO)) {
    streams_.emplace_back(path, std::move(contents));
  } else {
    writeSmallFile(path, contents);
  }
}

void PendingFiles::commit() {
  for (io::StagedFile& file : staged_) file.commit();
  for (const auto& [path, contents] : streams_) writeSmallFile(path, contents);
}

bool isMarkdown(const fs::path& path) { return absl::EndsWithIgnoreCase(path.string(), ".md"); }

std::string dependencyRule(const fs::path& target, std::span<const fs::path> prerequisites) {
  std::string rule = escapedForMake(target) + ":";
  std::string emptyRules;
  for (const fs::path& prerequisite : prerequisites) {
    std::error_code ignored;
    if (prerequisite == target || !fs::exists(prerequisite, ignored)) continue;
    const std::string name = escapedForMake(prerequisite);
    rule += " \\\n  " + name;
    emptyRules += name + ":\n";
  }
  return rule + "\n" + emptyRules;
}

}  // namespace onnxopt::cli
