#pragma once

#include <functional>
#include <string>
#include <vector>

namespace onnxopt::verification {

using Names = std::vector<std::string>;

/// A few of `suspects` without which the result is right, found in O(log n) trials for each. Of two
/// that would each do, the earlier is taken. Empty if leaving out all of them does not help.
Names bisect(Names suspects, const std::function<bool(const Names&)>& isRightWithout);

}  // namespace onnxopt::verification
