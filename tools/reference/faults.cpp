#include "passes/consumers/consumer_faults.h"
#include "tools/reference/markdown.h"
#include "tools/reference/pages.h"

namespace onnxopt::reference {

std::string faultTable() {
  std::string text = header({"Name", "Seen in", "Pattern", "Effect", "Remedy"});
  for (const ConsumerFault& fault : consumerFaults()) {
    text += row({code(fault.name), std::string(fault.consumer), std::string(fault.pattern),
                 std::string(fault.effect), std::string(fault.remedy)});
  }
  return text;
}

}  // namespace onnxopt::reference
