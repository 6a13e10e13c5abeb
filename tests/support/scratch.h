#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace onnxopt::testing {

/// An empty folder that is removed, with all in it, when the test ends.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

std::string readFile(const std::filesystem::path& path);

/// Creates missing folders too.
void writeFile(const std::filesystem::path& path, std::string_view contents);

/// build/onnxopt, or its like in another build folder.
std::filesystem::path executablePath();

}  // namespace onnxopt::testing
