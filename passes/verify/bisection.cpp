#include "passes/verify/bisection.h"

#include <numeric>

namespace onnxopt::verification {

Names bisect(Names suspects, const std::function<bool(const Names&)>& isRightWithout) {
  if (suspects.empty() || !isRightWithout(suspects)) return {};
  // Throughout, it is enough to leave out both lists, and not enough to leave out `culprits`.
  Names culprits;
  do {
    size_t tooFew = 0;
    size_t enough = suspects.size();
    while (tooFew + 1 < enough) {
      const size_t count = std::midpoint(tooFew, enough);
      Names skipped = suspects;
      skipped.resize(count);
      skipped.insert(skipped.end(), culprits.begin(), culprits.end());
      (isRightWithout(skipped) ? enough : tooFew) = count;
    }
    culprits.push_back(suspects[enough - 1]);
    suspects.resize(enough - 1);
  } while (!suspects.empty() && !isRightWithout(culprits));
  return culprits;
}

}  // namespace onnxopt::verification
