#include "passes/precision/min_cut.h"

#include <algorithm>
#include <vector>

namespace onnxopt::precision {
namespace {

/// Dinic's maximum flow, for a network in which every path has an edge of capacity 1.
class FlowNetwork {
 public:
  static constexpr uint32_t kSource = 0;
  static constexpr uint32_t kSink = 1;
  static constexpr int32_t kUnlimited = INT32_MAX;

  uint32_t addVertex() {
    firstEdges_.push_back(kNone);
    return firstEdges_.size() - 1;
  }

  void addEdge(uint32_t from, uint32_t to, int32_t capacity) {
    // An edge and its reverse differ in the last bit of their index.
    link(from, to, capacity);
    link(to, from, 0);
  }

  void saturate() {
    while (assignLevels()) {
      std::vector<uint32_t> untried = firstEdges_;
      while (augment(untried)) {
      }
    }
  }

  /// After saturate, these vertices are the smallest source side of a minimum cut.
  bool isReachable(uint32_t vertex) const { return levels_[vertex] != kNone; }

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  struct Edge {
    uint32_t to;
    uint32_t next;
    int32_t capacity;
  };

  void link(uint32_t from, uint32_t to, int32_t capacity) {
    edges_.push_back({to, firstEdges_[from], capacity});
    firstEdges_[from] = edges_.size() - 1;
  }

  /// Returns whether the sink can be reached.
  bool assignLevels() {
    levels_.assign(firstEdges_.size(), kNone);
    levels_[kSource] = 0;
    std::vector<uint32_t> queue{kSource};
    for (size_t i = 0; i < queue.size(); ++i) {
      const uint32_t from = queue[i];
      // No path goes on from the sink.
      if (from == kSink) continue;
      for (uint32_t e = firstEdges_[from]; e != kNone; e = edges_[e].next) {
        if (edges_[e].capacity == 0 || isReachable(edges_[e].to)) continue;
        levels_[edges_[e].to] = levels_[from] + 1;
        queue.push_back(edges_[e].to);
      }
    }
    return isReachable(kSink);
  }

  /// Sends one unit along a path of rising levels, if one is left. The sink counts as next to any
  /// level, so that paths of many lengths share a phase.
  bool augment(std::vector<uint32_t>& untried) {
    std::vector<uint32_t> path;
    for (uint32_t at = kSource; at != kSink;) {
      const uint32_t e = untried[at];
      if (e == kNone) {
        if (path.empty()) return false;
        at = edges_[path.back() ^ 1U].to;
        untried[at] = edges_[path.back()].next;
        path.pop_back();
      } else if (const Edge& edge = edges_[e];
                 edge.capacity > 0 && (edge.to == kSink || levels_[edge.to] == levels_[at] + 1)) {
        path.push_back(e);
        at = edge.to;
      } else {
        untried[at] = edge.next;
      }
    }
    for (const uint32_t e : path) {
      --edges_[e].capacity;
      ++edges_[e ^ 1U].capacity;
    }
    return true;
  }

  std::vector<uint32_t> firstEdges_{kNone, kNone};
  std::vector<Edge> edges_;
  std::vector<uint32_t> levels_;
};

}  // namespace

void cutFewestNets(std::span<Side> sides, std::span<const Net> nets) {
  FlowNetwork network;
  std::vector<uint32_t> vertices(sides.size(), FlowNetwork::kSink);
  for (size_t i = 0; i < sides.size(); ++i) {
    if (sides[i] == Side::Half) vertices[i] = FlowNetwork::kSource;
    if (sides[i] == Side::Either) vertices[i] = network.addVertex();
  }
  // A net is one edge of capacity 1, which all its members can enter and leave.
  for (const Net& net : nets) {
    if (std::ranges::none_of(net, [&](uint32_t i) { return sides[i] == Side::Either; })) continue;
    const uint32_t entry = network.addVertex();
    const uint32_t exit = network.addVertex();
    network.addEdge(entry, exit, 1);
    for (const uint32_t member : net) {
      network.addEdge(vertices[member], entry, FlowNetwork::kUnlimited);
      network.addEdge(exit, vertices[member], FlowNetwork::kUnlimited);
    }
  }
  network.saturate();
  for (size_t i = 0; i < sides.size(); ++i)
    sides[i] = network.isReachable(vertices[i]) ? Side::Half : Side::Float;
}

}  // namespace onnxopt::precision
