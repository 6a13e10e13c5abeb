#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <set>

#include "tests/support/io_fixtures.h"

namespace onnxopt::testing::io {
namespace {

using Strings = std::vector<std::string>;

/// See fault_shim.cpp.
struct InjectedFault {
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

Outcome run(Strings arguments, const InjectedFault& fault) {
  const Scratch scratch;
  arguments.insert(arguments.begin(), {executablePath(), "--passes=none", "--quiet"});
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

enum class Place : uint8_t { New, OverOlderOutput, OverInput };

/// An input and whatever is at the output's path, with their weights inside or in a data file.
struct Scene {
  Scene(Place place, bool external, std::string mode)
      : in(place == Place::OverInput ? out : scratch / "in/m.onnx"), mode(std::move(mode)) {
    const auto create = [&](const fs::path& path, const Strings& weights) {
      writeProto(path, external ? writeExternalModel(path, "m.onnx.data", weights)
                                : weightsModel(weights));
    };
    fs::create_directories(out.parent_path());
    // The older weights lie at other offsets, so a mixture equals neither.
    if (place == Place::OverOlderOutput) create(out, older);
    create(in, newer);
    inputBefore = snapshot(in.parent_path());
    outputBefore = snapshot(out.parent_path());
  }

  Outcome save(const InjectedFault& fault) const {
    return run({in, out, "--external-data=" + mode}, fault);
  }

  void checkNothingIsLostOrMixed() const {
    CHECK(weightsIn(in) == newer);
    if (in != out) CHECK(snapshot(in.parent_path()) == inputBefore);
    if (fs::exists(out)) CHECK((weightsIn(out) == newer || weightsIn(out) == older));
  }

  ptrdiff_t hiddenFiles() const {
    return std::ranges::count_if(snapshot(out.parent_path()),
                                 [](const auto& file) { return file.first.starts_with('.'); });
  }

  Scratch scratch;
  Strings older{pattern(3000, 1), pattern(90000, 2)};
  Strings newer{pattern(70000, 3), pattern(2000, 4)};
  fs::path out = scratch / "out/m.onnx";
  fs::path in;
  std::string mode;
  std::map<std::string, std::string> inputBefore;
  std::map<std::string, std::string> outputBefore;
};

/// Each kind starts hundreds of processes. As tests of their own, the kinds run side by side.
void checkFaultAtEveryStep(const std::string& kind) {
  const auto [place, external, mode] = GENERATE(table<Place, bool, std::string>({
      {Place::New, true, "copy"},
      {Place::OverOlderOutput, true, "copy"},
      {Place::OverOlderOutput, false, "auto"},
      {Place::OverInput, true, "copy"},
      {Place::OverInput, false, "auto"},
      {Place::OverInput, false, "external"},
  }));
  InjectedFault fault{.kind = kind, .withoutNamelessFiles = GENERATE(false, true), .step = 0};
  std::multiset<std::string> faultyCalls;
  while (true) {
    ++fault.step;
    const Scene scene(place, external, mode);
    const Outcome outcome = scene.save(fault);
    CAPTURE(place, mode, fault.kind, fault.withoutNamelessFiles, fault.step, outcome.messages);
    scene.checkNothingIsLostOrMixed();
    if (external) {
      CHECK(readFile(scene.in.string() + ".data") == scene.inputBefore.at("m.onnx.data"));
    }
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
    CHECK(outcome.status.has_value() == (fault.kind != "kill"));

    // The next run clears away whatever is left, even if it writes no data file.
    const InjectedFault none{fault.kind, fault.withoutNamelessFiles, 0};
    CHECK(run({scene.in, scene.out, "--external-data=inline"}, none).status == 0);
    CHECK(scene.hiddenFiles() == 0);
    CHECK(weightsIn(scene.out) == scene.newer);
  }
  for (const char* call : {"open", "write", "rename", "unlink"}) CHECK(faultyCalls.contains(call));
  CHECK(faultyCalls.contains("copy_file_range") == external);
  CHECK(faultyCalls.contains("linkat") != fault.withoutNamelessFiles);
  // Both new files must be on the disk before an older model goes.
  if (place != Place::New) CHECK(faultyCalls.count("fsync") == (mode == "auto" ? 1U : 2U));
}

TEST_CASE("a kill at any step of saving loses nothing", "[io][faults]") {
  checkFaultAtEveryStep("kill");
}

TEST_CASE("a single failure at any step of saving loses nothing", "[io][faults]") {
  checkFaultAtEveryStep("once");
}

TEST_CASE("a lasting failure from any step of saving on loses nothing", "[io][faults]") {
  checkFaultAtEveryStep("always");
}

TEST_CASE("one killed run after another piles nothing up", "[io][faults]") {
  const Scene scene(GENERATE(Place::OverOlderOutput, Place::OverInput), true, "copy");
  InjectedFault fault{.kind = "kill", .withoutNamelessFiles = GENERATE(false, true), .step = 0};
  // The data that a run in place was read from stays, so each that got through adds a file.
  int firstUnusedNumber = 2;
  for (bool killed = true; killed;) {
    ++fault.step;
    const std::string input = readFile(scene.in);
    killed = !scene.save(fault).status;
    if (readFile(scene.in) != input) ++firstUnusedNumber;
    CAPTURE(scene.in, fault.withoutNamelessFiles, fault.step, listing(scene.out.parent_path()));
    scene.checkNothingIsLostOrMixed();
    CHECK(scene.hiddenFiles() <= (killed ? 4 : 0));
    CHECK_FALSE(fs::exists(scene.out.string() + "." + std::to_string(firstUnusedNumber) + ".data"));
  }
  CHECK(weightsIn(scene.out) == scene.newer);
}

}  // namespace
}  // namespace onnxopt::testing::io
