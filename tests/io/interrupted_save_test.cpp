#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/generators/catch_generators.hpp>
#include <set>

#include "tests/io/fixtures.h"

namespace onnxopt::testing::io {
namespace {

using Strings = std::vector<std::string>;

/// See fault_shim.cpp.
struct Fault {
  std::string kind;
  bool withoutNamelessFiles;
  /// From 1, or 0 for none.
  int step;
};

struct Outcome {
  /// Absent if it was killed.
  std::optional<int> status;
  std::string messages;

  /// The function that went wrong, or empty if the run ended before that step.
  std::string faultyCall() const {
    constexpr std::string_view kLead = "fault in ";
    const size_t lead = messages.find(kLead);
    if (lead == std::string::npos) return "";
    return messages.substr(lead + kLead.size(), messages.find('\n', lead) - lead - kLead.size());
  }
};

std::vector<char*> pointersTo(Strings& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& each : strings) pointers.push_back(each.data());
  pointers.push_back(nullptr);
  return pointers;
}

Outcome run(const fs::path& in, const fs::path& out, const Fault& fault) {
  const Scratch scratch;
  Strings arguments{executablePath(), in, out, "--passes=none", "--external-data=copy", "--quiet"};
  Strings environment{
      "LD_PRELOAD=" + (executablePath().parent_path() / "libonnxopt_fault_shim.so").string(),
      "ASAN_OPTIONS=verify_asan_link_order=0",
      "FAULT_KIND=" + fault.kind,
      "FAULT_STEP=" + std::to_string(fault.step),
      "FAULT_NO_TMPFILE=" + std::to_string(static_cast<int>(fault.withoutNamelessFiles)),
  };
  const fs::path log = scratch / "log";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  const int error = posix_spawn(&child, arguments[0].c_str(), &actions, nullptr,
                                pointersTo(arguments).data(), pointersTo(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  REQUIRE(error == 0);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  REQUIRE((WIFEXITED(status) || WTERMSIG(status) == SIGKILL));
  return {WIFEXITED(status) ? std::optional(WEXITSTATUS(status)) : std::nullopt, readFile(log)};
}

/// An input, and at the output's path either that input or an older output.
struct Scene {
  explicit Scene(bool inPlace) : in(inPlace ? out : scratch / "in/m.onnx") {
    // The older weights lie at other offsets, so a mixture equals neither.
    if (!inPlace) writeExternalModel(out, "m.onnx.data", older);
    writeExternalModel(in, "m.onnx.data", newer);
    inputBefore = snapshot(in.parent_path());
    outputBefore = snapshot(out.parent_path());
  }

  void checkInputIsWhole() const {
    CHECK(weightsIn(in) == newer);
    CHECK(readFile(in.parent_path() / "m.onnx.data") == inputBefore.at("m.onnx.data"));
    if (in != out) CHECK(snapshot(in.parent_path()) == inputBefore);
  }

  void checkOutputIsNoMixture() const {
    if (fs::exists(out)) CHECK((weightsIn(out) == newer || weightsIn(out) == older));
  }

  Scratch scratch;
  Strings older{pattern(3000, 1), pattern(90000, 2)};
  Strings newer{pattern(70000, 3), pattern(2000, 4)};
  fs::path out = scratch / "out/m.onnx";
  fs::path in;
  std::map<std::string, std::string> inputBefore;
  std::map<std::string, std::string> outputBefore;
};

TEST_CASE("a kill or a failure at any step of saving loses nothing", "[io][faults]") {
  const bool inPlace = GENERATE(false, true);
  Fault fault{.kind = GENERATE("kill", "once", "always"),
              .withoutNamelessFiles = GENERATE(false, true),
              .step = 0};
  std::set<std::string> faultyCalls;
  while (true) {
    ++fault.step;
    const Scene scene(inPlace);
    const Outcome outcome = run(scene.in, scene.out, fault);
    CAPTURE(inPlace, fault.kind, fault.withoutNamelessFiles, fault.step, outcome.messages);
    scene.checkInputIsWhole();
    scene.checkOutputIsNoMixture();
    if (outcome.status == 0) {
      CHECK(weightsIn(scene.out) == scene.newer);
    } else if (outcome.status) {
      CHECK(outcome.status == 1);
      CHECK_THAT(outcome.messages, ContainsSubstring("No space left"));
      // Putting the older files back takes renames too.
      const bool canRestore = fault.kind == "once" || outcome.faultyCall() != "rename";
      if (canRestore) CHECK(snapshot(scene.out.parent_path()) == scene.outputBefore);
    }
    if (outcome.faultyCall().empty()) break;
    faultyCalls.insert(outcome.faultyCall());

    // The next run clears away whatever is left.
    CHECK(run(scene.in, scene.out, {fault.kind, fault.withoutNamelessFiles, 0}).status == 0);
    CHECK_THAT(listing(scene.out.parent_path()), !ContainsSubstring("onnxopt"));
    CHECK(weightsIn(scene.out) == scene.newer);
  }
  for (const char* call : {"open", "write", "copy_file_range", "fsync", "rename", "unlink"}) {
    CHECK(faultyCalls.contains(call));
  }
}

}  // namespace
}  // namespace onnxopt::testing::io
