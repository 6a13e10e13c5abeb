#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/support/tool.h"

namespace onnxopt::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

/// The first code block of a page after the heading `title`.
std::string example(const std::string& title, const std::string& path = "docs/ci.md") {
  const std::string page = readFile(path);
  const size_t heading = page.find("# " + title + "\n");
  REQUIRE(heading != std::string::npos);
  const size_t start = page.find('\n', page.find("```", heading)) + 1;
  return page.substr(start, page.find("```", start) - start);
}

/// Whether a heading of `page` has this anchor, as GitHub derives it.
bool hasAnchor(const std::string& page, std::string_view anchor) {
  for (const std::string_view line : absl::StrSplit(page, '\n')) {
    if (!line.starts_with('#')) continue;
    std::string derived;
    for (const char letter : line.substr(line.find(' ') + 1)) {
      if (absl::ascii_isalnum(letter) || letter == '_') derived += absl::ascii_tolower(letter);
      if (letter == ' ' || letter == '-') derived += '-';
    }
    if (derived == anchor) return true;
  }
  return false;
}

TEST_CASE("Every link in the manual leads to a file and a heading", "[docs]") {
  std::vector<std::filesystem::path> pages = {"README.md", "CHANGELOG.md"};
  for (const auto& entry : std::filesystem::recursive_directory_iterator("docs")) {
    if (entry.path().extension() == ".md") pages.push_back(entry.path());
  }
  for (const std::filesystem::path& page : pages) {
    const std::vector<std::string> pieces = absl::StrSplit(readFile(page), "](");
    for (size_t i = 1; i < pieces.size(); ++i) {
      const std::string link = pieces[i].substr(0, pieces[i].find(')'));
      if (link.starts_with("https://")) continue;
      INFO(page << ": " << link);
      const std::pair<std::string, std::string> parts = absl::StrSplit(link, '#');
      const std::filesystem::path target =
          parts.first.empty() ? page : page.parent_path() / parts.first;
      CHECK((std::filesystem::exists(target) &&
             (parts.second.empty() || hasAnchor(readFile(target), parts.second))));
    }
  }
}

TEST_CASE("The commands of the first guide work", "[cli][docs]") {
  const std::string script = example("Optimize a model", "docs/getting-started.md");
  CHECK_THAT(Shell().ok("ln -s $REPO/testdata .\n" + script),
             ContainsSubstring("Verified") && ContainsSubstring("Median"));
}

TEST_CASE("The documented Makefile follows data files", "[cli][docs]") {
  const Shell shell;
  shell.modelWithData("models/a.onnx");
  shell.modelWithData("models/b.onnx");
  shell.write("Makefile", example("Make and Ninja"));
  shell.ok(
      "touch -d '1 hour ago' models/*; make; make --question; touch -d '1 minute ago' optimized/*");
  CHECK_THAT(shell.ok("touch models/b.onnx.data; make"),
             ContainsSubstring("b.onnx") && !ContainsSubstring("a.onnx"));
  CHECK_THAT(shell.ok("rm {models,optimized}/a.onnx.data; make"), ContainsSubstring("a.onnx"));
}

TEST_CASE("Make and Ninja both read awkward names in a depfile", "[cli][docs]") {
  const Shell shell;
  shell.modelWithData("a b#c$d:e (1).onnx");
  const std::string command = "onnxopt -q a*.onnx new/out.onnx --depfile new/out.d";
  shell.write("Makefile", "new/out.onnx:\n\t" + command + "\n-include new/out.d\n");
  shell.write("build.ninja", "rule run\n  command = " + command +
                                 "\n  depfile = new/out.d\nbuild new/out.onnx: run\n");
  shell.ok("touch -d '1 hour ago' a*; ninja; make --question");
  CHECK_THAT(shell.ok("ninja"), ContainsSubstring("no work"));
  shell.ok("touch -d tomorrow a*.data");
  shell.fails(1, "make --question");
  CHECK_THAT(shell.ok("ninja"), !ContainsSubstring("no work"));

  shell.modelWithData("x;y.onnx");
  CHECK_THAT(shell.fails(1, "onnxopt 'x;y.onnx' other.onnx --depfile d"),
             ContainsSubstring("x;y.onnx"));
  CHECK_THAT(shell.list(), !ContainsSubstring("other.onnx"));
}

TEST_CASE("A batch's depfile has a rule per model", "[cli][batch]") {
  const Shell shell;
  shell.modelWithData("in/a.onnx");
  shell.ok("onnxopt batch in out; onnxopt batch in out --depfile d");
  CHECK(shell.read("d") ==
        "out/a.onnx: \\\n  in/a.onnx \\\n  in/a.onnx.data\nin/a.onnx:\nin/a.onnx.data:\n");
}

TEST_CASE("The documented GNU parallel line does every model", "[cli][docs]") {
  const Shell shell;
  shell.modelWithData("models/a.onnx");
  shell.modelWithData("models/with space/b.onnx");
  shell.ok("export PARALLEL_HOME=$PWD\n" + example("GNU parallel"));
  CHECK(shell.ok("onnxopt batch models optimized | grep -c 'onnx .*up-to-date'") == "2\n");
}

TEST_CASE("The documented workflow passes actionlint", "[cli][docs]") {
  const Shell shell;
  shell.write("workflow.yml", example("GitHub Actions"));
  CHECK(shell.ok("actionlint workflow.yml").empty());
}

TEST_CASE("The documented configuration file is accepted", "[cli][docs]") {
  const Shell shell;
  shell.write("onnxopt.toml", example("A configuration file", "docs/reference/configuration.md"));
  CHECK_THAT(shell.ok("onnxopt $REPO/testdata/models/bert.onnx --dry-run --config onnxopt.toml"),
             ContainsSubstring("Verified"));
}

TEST_CASE("The documented rule fires, from a configuration in another folder", "[cli][docs]") {
  const Shell shell;
  shell.write("conf/rules.onnxtxt", example("An example", "docs/reference/custom-rules.md"));
  shell.write("conf/c.toml", R"(
    rules = "rules.onnxtxt"
    free-dim = {"x:0" = "batch"}
    rename = {x = "pixels"})");
  shell.model("in.onnx", R"(g (float[1,2] x) => (float[1,2] y) <float c = {1.702}> {
    m = Mul(c, x)  s = Sigmoid(m)  y = Mul(x, s) })");
  CHECK_THAT(shell.ok("onnxopt in.onnx out.onnx --config conf/c.toml --verify"),
             ContainsSubstring("Matches of rule 'quick_gelu': 1") && ContainsSubstring("batch=3"));
  CHECK(shell.ok("onnxopt inspect out.onnx --nodes") ==
        "y: float[batch, 2] = com.microsoft::QuickGelu<alpha = 1.702>(pixels: float[batch, 2])\n");
  CHECK_THAT(shell.ok("onnxopt out.onnx again.onnx --rules conf/rules.onnxtxt"),
             ContainsSubstring("Matches of rule 'quick_gelu': 0"));
}

TEST_CASE("Every flag is in the man page", "[cli][docs]") {
  const std::string gaps = Shell().ok(R"(
    onnxopt --man-page | sed 's/\\-/-/g' >man
    for command in '' batch verify inspect diff; do onnxopt $command --help; done |
      grep -Eo '^  (-., )?--[a-z-]+' | grep -o -e '--.*' | sort -u >flags
    grep -qx -e --shard flags
    while read -r flag; do
      grep -qw -e "$flag" man || echo "$flag is not in the man page"
    done <flags)");
  CHECK_THAT(gaps, Catch::Matchers::Equals(""));
}

TEST_CASE("Bash completes commands, flags and their values", "[cli]") {
  const Shell shell;
  const auto complete = [&](const std::string& words) {
    return shell.ok(
        "set +e; source <(onnxopt --bash-completion); COMP_WORDS=(onnxopt " + words +
        R"(); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _onnxopt; echo -n "${COMPREPLY[*]}")");
  };
  CHECK(complete("ins") == "inspect");
  CHECK(complete("batch --sh") == "--shard --share-weights");
  CHECK(complete("in.onnx --sh").empty());
  CHECK(complete("--external-data i") == "inline");
  CHECK(complete("--passes = default,early") == "default,early-exit");
}

}  // namespace
}  // namespace onnxopt::testing
