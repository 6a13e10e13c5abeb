#include "passes/framework/consumer_faults.h"

#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <fstream>
#include <string>
#include <vector>

namespace onnxopt {
namespace {

TEST_CASE("the docs list exactly the table of consumer faults") {
  std::ifstream page("docs/consumer-faults.md");
  std::vector<std::string> listed;
  for (std::string line; std::getline(page, line);) {
    if (line.starts_with("| `")) listed.push_back(line);
  }
  REQUIRE(listed.size() == consumerFaults().size());
  for (size_t i = 0; i < listed.size(); ++i) {
    const ConsumerFault& fault = consumerFaults()[i];
    CHECK(listed[i] == fmt::format("| `{}` | {} | {} | {} | {} |", fault.name, fault.consumer,
                                   fault.pattern, fault.effect, fault.remedy));
  }
}

TEST_CASE("a kernel is missing only for the operators and types that an entry names") {
  CHECK(hasKernel(op::Expand, DType::Float16, 17));
  CHECK_FALSE(hasKernel(op::Expand, DType::BFloat16, 17));
  CHECK_FALSE(hasKernel(op::Gather, DType::String, 17));
  CHECK(hasKernel(op::Clip, DType::Int32, 12));
  CHECK_FALSE(hasKernel(op::Clip, DType::Int32, 11));
  CHECK_FALSE(hasKernel(op::Where, DType::Int16, 17));
}

}  // namespace
}  // namespace onnxopt
