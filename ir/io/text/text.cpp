#include "ir/io/text/text.h"

#include <fmt/format.h>

#include "ir/io/load.h"
#include "ir/io/proto/model_encoder.h"
#include "ir/io/save.h"
#include "ir/io/text/printer.h"
#include "ir/io/thresholds.h"
#include "ir/support/error.h"

namespace onnxopt {
namespace {

bool loadsAsItsMeaning(const io::PrintedText& printed) {
  try {
    return serializeModel(*parseModelText(printed.text)) ==
           serializeModel(*parseModel(printed.meaning));
  } catch (const Error&) {
    return false;
  }
}

io::ExternalEntries leaveOutWeights(const TensorPtr& tensor, io::TensorRole role) {
  if (tensor->isMissing() || tensor->byteSize() <= io::kWeightBytes) {
    return io::placeInside(tensor, role);
  }
  return {{"bytes", std::to_string(tensor->byteSize())}};
}

}  // namespace

std::string toText(Model& model) {
  const std::string serialized = io::encodeModel(model, leaveOutWeights).toString();
  return io::printText(serialized, io::Tensors::Abridged).text;
}

std::string io::printExactText(std::string_view serialized) {
  PrintedText printed = printText(serialized, Tensors::Whole);
  if (printed.omission.empty() && !loadsAsItsMeaning(printed)) {
    printed.omission = "some of its numbers, names or fields exactly";
  }
  if (printed.omission.empty()) return std::move(printed.text);
  throw Error(
      fmt::format("ONNX's text syntax cannot hold {}; save the model as .onnx", printed.omission));
}

}  // namespace onnxopt
