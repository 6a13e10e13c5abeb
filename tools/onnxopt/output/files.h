#pragma once

#include <deque>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/io/staged_file.h"

// The small files around a model: reports, dependency lists, configuration. All throw Error.

namespace onnxopt::cli {

std::string readSmallFile(const std::filesystem::path& path);

/// Fails now, creating nothing, where writing `path` would fail after the work is done.
void checkWritable(const std::filesystem::path& path);

/// checkWritable for each of `targets`, and UsageError if one is another, or is among `others`.
void checkTargets(std::span<const std::filesystem::path> targets,
                  std::span<const std::filesystem::path> others);

/// Writes aside and renames, creating missing folders. A device or a pipe is written directly.
void writeSmallFile(const std::filesystem::path& path, std::string_view contents);

/// Small files that must not fail after something else has been done, nor appear if that fails.
class PendingFiles {
 public:
  /// Writes it aside. What cannot be, as a pipe, is written now, and our own standard output or
  /// error last, where it follows what was printed.
  void add(const std::filesystem::path& path, std::string contents);
  void commit();

 private:
  std::deque<io::StagedFile> staged_;
  std::vector<std::pair<std::filesystem::path, std::string>> streams_;
};

bool isMarkdown(const std::filesystem::path& path);

/// A rule that Make and Ninja both read. Like that of `cc -MP`, it survives a prerequisite's
/// removal. Prerequisites that are absent already are left out, or the target would never be up to
/// date.
std::string dependencyRule(const std::filesystem::path& target,
                           std::span<const std::filesystem::path> prerequisites);

}  // namespace onnxopt::cli
