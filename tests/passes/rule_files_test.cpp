// Runs each file in testdata/passes as a test named after it.
// docs/dev/adding-a-rule.md gives the format.

#include <onnx/checker.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <deque>
#include <set>

#include "ir/dump.h"
#include "ir/invariants.h"
#include "ir/io/load.h"
#include "ir/io/save.h"
#include "ir/structure.h"
#include "passes/pipeline/registry.h"
#include "passes/verify/verify.h"
#include "tests/support/equivalence.h"
#include "tests/support/rule_file.h"
#include "tests/support/scratch.h"

namespace onnxopt::testing {
namespace {

PassOptions commonOptions(const RuleCase& test) {
  PassOptions options;
  options.checksNewNodes = true;
  if (test.settings.contains("fold-limit"))
    options.foldLimit = std::stoull(test.settings.at("fold-limit"));
  return options;
}

/// The case's passes in full, and of the other passes only its rules.
PassOptions namedOptions(const RuleCase& test) {
  PassOptions options = commonOptions(test);
  options.passes.clear();
  options.enableRules = test.list("rules");
  const std::vector<std::string> passes = test.list("passes");
  const auto isNamed = [&](const CatalogueEntry& rule) {
    return std::ranges::count(options.enableRules, rule.name) > 0;
  };
  for (const CatalogueEntry& pass : passCatalogue()) {
    const bool whole = std::ranges::count(passes, pass.name) > 0 ||
                       (pass.byDefault && std::ranges::count(passes, "default") > 0);
    if (whole || std::ranges::any_of(pass.rules, isNamed)) options.passes.push_back(pass.name);
    // It would put a node into a near miss that is also a faulty pair.
    if (!whole && pass.name == "work-around-faults") options.skip.push_back(pass.name);
    for (const CatalogueEntry& rule : pass.rules) {
      if (!whole && !isNamed(rule)) options.skip.push_back(rule.name);
    }
  }
  return options;
}

std::unique_ptr<Model> load(const RuleCase& test, const std::string& text) {
  std::unique_ptr<Model> model = parseModelText(text);
  const std::vector<std::string> kept = test.list("keep-nodes");
  forEachNode(model->graph(), [&](Node& node) {
    if (node.output() != nullptr && std::ranges::count(kept, node.output()->name) > 0) node.pin();
  });
  return model;
}

size_t changesIn(const PassReport& report) {
  size_t changes = 0;
  for (const PassRecord& pass : report.passes) changes += pass.changes;
  return changes;
}

/// Gives the first generated sample the case's `sizes` and `values`.
class ChosenSample : public IntendedChange {
 public:
  ChosenSample(const RuleCase& test, const Model& model) : model_(model) {
    for (const std::string& entry : test.list("sizes")) {
      sizes_[entry.substr(0, entry.find('='))] = std::stoll(entry.substr(entry.find('=') + 1));
    }
    for (const std::string& value : test.list("values")) values_.push_back(std::stod(value));
  }

  void adjustSample(NamedTensors& feed, size_t index) const override {
    for (const Value* input : model_.graph().inputs()) {
      if (index > 0 || !feed.contains(input->name) || !input->declared->type.shape) continue;
      TensorPtr& tensor = feed[input->name];
      Ints dims = tensor->dims();
      for (size_t axis = 0; axis < dims.size(); ++axis) {
        const auto size = sizes_.find(std::string((*input->declared->type.shape)[axis].name()));
        if (size != sizes_.end()) dims[axis] = size->second;
      }
      tensor = refilled(tensor, dims);
    }
  }

  void reconcile(const NamedTensors&, NamedTensors&, NamedTensors&,
                 std::vector<std::string>&) const override {}

 private:
  TensorPtr refilled(TensorPtr tensor, const Ints& dims) const {
    if (!values_.empty() && isFloat(tensor->dtype())) {
      tensor = Tensor::fromDoubles(tensor->dtype(), {std::ssize(values_)}, values_);
    }
    const auto pattern = tensor->bytes();
    if (!pattern || pattern->view().empty()) return tensor;
    std::string bytes(*byteSizeOf(tensor->dtype(), dims), '\0');
    for (size_t i = 0; i < bytes.size(); ++i)
      bytes[i] = pattern->view()[i % pattern->view().size()];
    return Tensor::fromBytes(tensor->dtype(), dims, bytes);
  }

  const Model& model_;
  std::map<std::string, int64_t> sizes_;
  std::vector<double> values_;
};

std::string checkerComplaint(Model& model) {
  onnx::ModelProto proto;
  REQUIRE(proto.ParseFromString(serializeModel(model)));
  try {
    onnx::checker::check_model(proto, /*full_check=*/true);
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

/// The result is valid, gives the same outputs, and leaves a second run nothing to do.
void checkSoundness(const RuleCase& test, Model& result, const PassOptions& options) {
  checkInvariants(result);
  const std::unique_ptr<Model> original = parseModelText(test.before);
  if (const std::string complaint = checkerComplaint(result); checkerComplaint(*original).empty()) {
    CHECK(complaint == "");
  }
  if (test.list("run") != std::vector<std::string>{"no"}) {
    const std::shared_ptr<const IntendedChange> sample =
        std::make_shared<ChosenSample>(test, *original);
    const std::string failure = compareModels(*original, result, {}, {}, {sample}).failure;
    // Where a case is about empty results, their shapes have matched by then.
    if (!failure.starts_with("both models give only outputs that are empty")) CHECK(failure == "");
  }
  if (!test.settings.contains("keep-nodes")) {
    CHECK(changesIn(runPasses(*parseModel(serializeModel(result)), options)) == 0);
  }
}

void runCase(const RuleCase& test) {
  const PassOptions options = namedOptions(test);
  REQUIRE_FALSE(options.passes.empty());
  const std::unique_ptr<Model> result = load(test, test.before);
  const PassReport report = runPasses(*result, options);
  {
    INFO("the result:\n" << dump(*result));
    CHECK((changesIn(report) == 0) == test.after.empty());
    if (!test.after.empty()) {
      const std::unique_ptr<Model> expected = load(test, test.after);
      liftConstantNodes(expected->graph());
      CHECK(structuralDifference(*expected, *result) == "");
      checkSoundness(test, *result, options);
    }
  }
  // A near miss for one rule must also be safe from all the others.
  const std::unique_ptr<Model> optimized = load(test, test.before);
  runPasses(*optimized, commonOptions(test));
  INFO("after the default passes:\n" << dump(*optimized));
  checkSoundness(test, *optimized, commonOptions(test));
}

class FileInvoker : public Catch::ITestInvoker {
 public:
  explicit FileInvoker(std::filesystem::path path) : path_(std::move(path)) {}

  void invoke() const override {
    for (const RuleCase& test : readRuleFile(path_)) {
      DYNAMIC_SECTION(test.name) { runCase(test); }
    }
  }

 private:
  std::filesystem::path path_;
};

[[maybe_unused]] const bool kRegistered = [] {
  // Catch2 does not copy the names.
  static std::deque<std::string> names;
  for (const std::filesystem::path& path : ruleFiles()) {
    const Catch::AutoReg registration(Catch::Detail::make_unique<FileInvoker>(path),
                                      CATCH_INTERNAL_LINEINFO, "",
                                      {names.emplace_back(path.string()), "[rules]"});
  }
  return true;
}();

TEST_CASE("every rule has a text test that it changes", "[catalogue]") {
  std::set<std::string> tested;
  for (const std::filesystem::path& path : ruleFiles()) {
    for (const RuleCase& test : readRuleFile(path)) {
      if (test.after.empty()) continue;
      for (const PassRecord& pass :
           runPasses(*load(test, test.before), namedOptions(test)).passes) {
        for (const auto& [rule, count] : pass.rules) tested.insert(rule);
      }
    }
  }
  for (const CatalogueEntry& pass : passCatalogue()) {
    for (const CatalogueEntry& rule : pass.rules) {
      INFO(rule.name);
      CHECK(tested.contains(rule.name));
    }
  }
}

}  // namespace
}  // namespace onnxopt::testing
