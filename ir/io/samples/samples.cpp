#include "ir/io/samples/samples.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/io/proto/tensor_decoder.h"
#include "ir/io/samples/npy.h"
#include "ir/support/error.h"
#include "ir/tensor/data_file.h"

namespace onnxopt {
namespace {

namespace fs = std::filesystem;

/// `parse` of the file's contents, with the file's name in front of any error.
template <typename Parse>
auto parseFile(const fs::path& path, Parse parse) {
  const auto file = DataFile::open(path);
  std::string bytes(file->size(), '\0');
  file->read(0, bytes);
  try {
    return parse(std::string_view(bytes));
  } catch (const Error& error) {
    const std::string_view cause = io::isLfsPointer(bytes)
                                       ? "the file is a Git LFS pointer; run 'git lfs pull'"
                                       : error.what();
    throw Error(fmt::format("{}: {}", printable(path.string()), cause));
  }
}

/// Exporters often name test tensors wrongly, so a name counts only if an input has it.
const Value& inputFor(std::string_view name, size_t position, std::span<Value* const> inputs) {
  const auto named = std::ranges::find(inputs, name, &Value::name);
  if (named != inputs.end()) return **named;
  if (position >= inputs.size()) {
    throw Error(fmt::format("the model has only {} inputs", inputs.size()));
  }
  return *inputs[position];
}

void addTestTensor(const fs::path& path, size_t position, std::span<Value* const> inputs,
                   NamedTensors& tensors) {
  parseFile(path, [&](std::string_view bytes) {
    const io::Message message(bytes);
    const Value& input = inputFor(message.text(io::tensor_tag::kName), position, inputs);
    if (input.type.composite != nullptr) {
      throw Error(fmt::format("the input {} is not a tensor, and samples hold only tensors",
                              quote(input.name)));
    }
    io::ExternalFiles files(path);
    TensorPtr tensor = io::decodeTensor(message, files, io::TensorName::Drop);
    if (tensor->isMissing()) throw Error("the tensor's data is missing");
    if (!tensors.emplace(input.name, std::move(tensor)).second) {
      throw Error(fmt::format("a second tensor for the input {}", quote(input.name)));
    }
  });
}

NamedTensors loadTestDataSet(const fs::path& folder, const Model& model) {
  std::vector<Value*> inputs(model.graph().inputs().begin(), model.graph().inputs().end());
  std::ranges::stable_partition(
      inputs, [](const Value* input) { return !input->defaultValue() && !input->sparse(); });
  const auto pathOf = [&](std::string_view role, size_t position) {
    return folder / fmt::format("{}_{}.pb", role, position);
  };
  NamedTensors tensors;
  std::error_code error;
  for (size_t i = 0; fs::exists(pathOf("input", i), error); ++i) {
    addTestTensor(pathOf("input", i), i, inputs, tensors);
  }
  if (tensors.empty() && !fs::exists(pathOf("output", 0), error)) {
    throw Error(fmt::format("{} has no input_0.pb; name a test_data_set folder or an .npz file",
                            printable(folder.string())));
  }
  return tensors;
}

}  // namespace

TensorPtr loadNpy(const fs::path& path) { return parseFile(path, io::parseNpy); }

NamedTensors loadSample(const fs::path& path, const Model& model) {
  std::error_code error;
  return fs::is_directory(path, error) ? loadTestDataSet(path, model)
                                       : parseFile(path, io::parseNpz);
}

}  // namespace onnxopt
