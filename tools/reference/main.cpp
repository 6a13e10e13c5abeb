// Rewrites the generated pages of docs/reference/, or with --check fails if one is out of date.
// It runs in the root of the checkout.

#include <fmt/format.h>

#include <iostream>
#include <stdexcept>

#include "tools/onnxopt/output/files.h"
#include "tools/reference/pages.h"

namespace onnxopt::reference {
namespace {

/// A page is written by hand as far as this line.
constexpr std::string_view kMarker =
    "<!-- The rest is generated from the code by `tools/dev docs`. -->\n";

/// Returns whether the page ends in `tables` afterwards.
bool update(const std::string& path, const std::string& tables, bool onlyCheck) {
  const std::string page = cli::readSmallFile(path);
  const size_t marker = page.find(kMarker);
  if (marker == std::string::npos) {
    throw std::runtime_error(fmt::format("{} lacks the line {}", path, kMarker));
  }
  const std::string current = page.substr(0, marker + kMarker.size()) + tables;
  if (page == current) return true;
  if (onlyCheck) {
    std::cerr << path << " is out of date. Run `tools/dev docs`, and commit the result.\n";
    return false;
  }
  cli::writeSmallFile(path, current);
  return true;
}

bool updateAll(bool onlyCheck) {
  const bool options = update("docs/reference/options.md", optionTables(), onlyCheck);
  const bool rules = update("docs/reference/rules.md", ruleTables(), onlyCheck);
  const bool faults = update("docs/reference/runtime-faults.md", faultTable(), onlyCheck);
  return options && rules && faults;
}

}  // namespace
}  // namespace onnxopt::reference

int main(int argc, char** argv) {
  const bool onlyCheck = argc == 2 && std::string_view(argv[1]) == "--check";
  if (argc > 1 && !onlyCheck) {
    std::cerr << "Usage: onnxopt_reference [--check]\n";
    return 2;
  }
  try {
    return onnxopt::reference::updateAll(onlyCheck) ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
