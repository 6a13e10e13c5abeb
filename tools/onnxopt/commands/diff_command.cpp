#include "tools/onnxopt/commands/commands.h"
#include "tools/onnxopt/commands/loading.h"
#include "tools/onnxopt/flags/request.h"
#include "tools/onnxopt/output/comparison.h"
#include "tools/onnxopt/output/files.h"
#include "tools/onnxopt/output/model_json.h"
#include "tools/onnxopt/output/terminal.h"

namespace onnxopt::cli {

int runDiff(const Request& request) {
  Model& first = *loadUntilExit(request.operands[0]);
  Model& second = *loadUntilExit(request.operands[1]);
  checkTargets(request.reports, filesOf(first));
  checkTargets(request.reports, filesOf(second));
  const ModelDescription a = describeModel(first);
  const ModelDescription b = describeModel(second);
  print(request.json ? toJson(a, b) : comparisonAsText(a, b));
  for (const std::filesystem::path& path : request.reports) {
    writeSmallFile(path, isMarkdown(path) ? comparisonAsMarkdown(a, b) : toJson(a, b));
  }
  return kDone;
}

}  // namespace onnxopt::cli
