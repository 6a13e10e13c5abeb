#include "tests/support/tool.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <stdexcept>

namespace onnxopt::testing {

Outcome Shell::run(const std::string& script) const {
  std::vector<std::string> words = {
      "bash",
      "-c",
      R"(export REPO=$PWD PATH=$1:$PATH; cd "$2" && exec bash -eo pipefail -c "$4" </dev/null >"$3/out" 2>"$3/err")",
      "-",
      executablePath().parent_path(),
      folder_.path(),
      streams_.path(),
      script};
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  pid_t child = 0;
  int status = 0;
  if (posix_spawnp(&child, "bash", nullptr, nullptr, arguments.data(), environ) != 0 ||
      waitpid(child, &status, 0) != child) {
    throw std::runtime_error("cannot run bash");
  }
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), readFile(streams_ / "out"),
          readFile(streams_ / "err")};
}

namespace {

Outcome expecting(int status, const std::string& script, Outcome outcome) {
  if (outcome.status == status) return outcome;
  throw std::runtime_error(script + "\nended with status " + std::to_string(outcome.status) +
                           ":\n" + outcome.out + outcome.err);
}

}  // namespace

std::string Shell::ok(const std::string& script) const {
  return expecting(0, script, run(script)).out;
}

std::string Shell::fails(int status, const std::string& script) const {
  return expecting(status, script, run(script)).err;
}

void Shell::write(const std::string& name, std::string_view contents) const {
  writeFile(folder_ / name, contents);
}

void Shell::model(const std::string& name, const std::string& graph) const {
  write("source.onnxtxt", "<ir_version: 8, opset_import: [\"\": 17, \"local\": 1]>\n" + graph);
  ok("onnxopt source.onnxtxt '" + name + "' --passes=none; rm source.onnxtxt");
}

void Shell::modelWithData(const std::string& name, int weight) const {
  model("source.onnx",
        "g (float[16384] x, float[16384] w) => (float[16384] y) { a = Identity(x) y = Mul(a, w) }");
  ok("onnxopt source.onnx '" + name + "' --passes=none --external-data=external --set-input w=" +
     std::to_string(weight) + "; rm source.onnx");
}

void Shell::endlessModel(const std::string& name) const {
  model(name,
        R"(g (float[2] x) => (float[2] y) <int64 n = {4000000000000000000}, bool go = {1}> {
    y = Loop(n, go, x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) { d = Identity(c) w = Sin(v) }>
  })");
}

std::string Shell::read(const std::string& name) const { return readFile(folder_ / name); }

std::string Shell::list() const {
  return ok("find . -mindepth 1 -printf '%P\\n' | LC_ALL=C sort | paste -sd ' ' | tr -d '\\n'");
}

std::string jsonAt(const std::string& json, const std::string& pointer) {
  const auto value = nlohmann::json::parse(json).at(nlohmann::json::json_pointer(pointer));
  return value.is_string() ? value.get<std::string>() : value.dump();
}

}  // namespace onnxopt::testing
