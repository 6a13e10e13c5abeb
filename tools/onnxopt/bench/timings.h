#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace onnxopt::cli {

/// The time per run of one node, or of all that have one operator.
struct Cost {
  std::string name;
  std::string op;
  double seconds = 0;
  size_t nodes = 1;
};

/// What `bench` learns of one model.
struct Timings {
  std::filesystem::path path;
  /// Why it cannot run, or empty. Safe to print.
  std::string error = {};
  double loadSeconds = 0;
  /// A latency for each round, in which every model had a turn.
  std::vector<double> seconds = {};
  /// With --profile, the costliest first.
  std::vector<Cost> nodes = {};
  std::vector<Cost> operators = {};
};

/// Fills in the costs from a profile of ONNX Runtime's, in each of whose `rounds` all `samples`
/// ran. A node's time is its median over the rounds.
void addCosts(const std::string& profile, size_t rounds, size_t samples, Timings& timings);

}  // namespace onnxopt::cli
