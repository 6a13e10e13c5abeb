#include "passes/onnxopt.h"

#include "passes/pipeline/optimize.h"

namespace onnxopt {

OptimizeSummary optimize(const std::filesystem::path& input, const std::filesystem::path& output,
                         const OptimizeSettings& settings) {
  const OptimizeOptions options{
      .edits = {.keepOutputs = settings.keepOutputs,
                .dimensions = settings.setDim,
                .freezeInitializers = settings.freezeInitializers,
                .keepNodes = settings.keepNodes},
      .passes = {.passes = settings.passes,
                 .skip = settings.skipPasses,
                 .threads = settings.threads,
                 .sampleFiles = settings.inputs},
      .requireData = settings.requireData,
      .verify = settings.verify,
  };
  const Report report = optimizeFile(input, output, options);
  return {.nodesBefore = totalOf(report.operatorsBefore),
          .nodesAfter = totalOf(report.operatorsAfter),
          .bytesBefore = report.bytesBefore,
          .bytesAfter = report.saved.totalBytes,
          .warnings = report.passes.warnings};
}

}  // namespace onnxopt
