#pragma once

#include <cstddef>
#include <numeric>
#include <vector>

namespace onnxopt {

/// Union-find over the numbers below a count.
class DisjointSets {
 public:
  explicit DisjointSets(size_t count) : parents_(count) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  /// The member that stands for the set of `member`.
  size_t find(size_t member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }

  void join(size_t a, size_t b) {
    const size_t root = find(b);
    parents_[find(a)] = root;
  }

 private:
  std::vector<size_t> parents_;
};

}  // namespace onnxopt
