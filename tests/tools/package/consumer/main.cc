#include <onnxopt/onnxopt.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const onnxopt::OptimizeSummary summary =
      onnxopt::optimize(argv[1], argv[2], {.verify = true, .flags = {"--seed", "1"}});
  std::cout << summary.nodesBefore << " nodes became " << summary.nodesAfter << '\n';
  return summary.nodesAfter < summary.nodesBefore ? 0 : 1;
}
