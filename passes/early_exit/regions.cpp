#include "passes/early_exit/regions.h"

#include <algorithm>
#include <map>
#include <stdexcept>

namespace onnxopt::early_exit {
namespace {

/// Simulates a run: all that is ready of the unguarded nodes, then of one guard, in turn.
/// Each region runs without a break, so no cycle can pass through it.
class Scheduler {
 public:
  Scheduler(const DataFlow& flow, const Choices& choices, const Guards& guards)
      : guards_(guards), followers_(flow.size()), waitingFor_(flow.size()) {
    for (Step step = 0; step < flow.size(); ++step) {
      for (const Value* value : flow.reads(step)) order(flow.producerOf(value), step);
      order(flow.producerOf(choices.condition(guards.of[step]).root), step);
    }
    for (const auto& [first, second] : guards.prerequisites) {
      if (guards.of[second] != kNever) order(first, second);
    }
    for (Step step = 0; step < flow.size(); ++step) {
      if (waitingFor_[step] == 0) ready_[guards.of[step]].push_back(step);
    }
  }

  std::vector<Region> run() && {
    std::vector<Region> regions;
    while (!ready_.empty()) {
      // kNever sorts first, and a condition before those that it implies.
      Region region = drain(ready_.begin()->first);
      if (region.guard != kNever) regions.push_back(std::move(region));
    }
    if (std::ranges::any_of(waitingFor_, [](size_t count) { return count > 0; })) {
      throw std::logic_error("a guard depends on a node that it guards");
    }
    return regions;
  }

 private:
  void order(std::optional<Step> first, Step second) {
    if (!first) return;
    followers_[*first].push_back(second);
    ++waitingFor_[second];
  }

  Region drain(ConditionId guard) {
    Region region{guard};
    std::vector<Step>& ready = ready_[guard];
    while (!ready.empty()) {
      region.steps.push_back(ready.back());
      ready.pop_back();
      for (const Step follower : followers_[region.steps.back()]) {
        if (--waitingFor_[follower] == 0) ready_[guards_.of[follower]].push_back(follower);
      }
    }
    ready_.erase(guard);
    std::ranges::sort(region.steps);
    return region;
  }

  const Guards& guards_;
  std::vector<absl::InlinedVector<Step, 2>> followers_;
  std::vector<size_t> waitingFor_;
  std::map<ConditionId, std::vector<Step>> ready_;
};

}  // namespace

std::vector<Region> formRegions(const DataFlow& flow, const Choices& choices,
                                const Guards& guards) {
  return Scheduler(flow, choices, guards).run();
}

}  // namespace onnxopt::early_exit
