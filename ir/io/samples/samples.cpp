#include "ir/io/samples/samples.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <iterator>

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
  const std::string bytes = DataFile::open(path)->contents();
  try {
    return parse(std::string_view(bytes));
  } catch (const Error& error) {
    const std::string_view cause = io::isLfsPointer(bytes)
                                       ? "the file is a Git LFS pointer; run 'git lfs pull'"
                                       : error.what();
    throw Error(fmt::format("{}: {}", printable(path.string()), cause));
  }
}

bool isRequired(const Value* input) { return !input->defaultValue() && !input->sparse(); }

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
  std::ranges::stable_partition(inputs, isRequired);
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

/// What numpy.savez calls an array that was given no name.
constexpr const char* kUnnamed = "arr_0";

NamedTensors parseArrays(std::string_view bytes) {
  if (bytes.starts_with("\x93NUMPY")) return {{kUnnamed, io::parseNpy(bytes)}};
  return io::parseNpz(bytes);
}

void nameLoneArray(NamedTensors& sample, const Graph& graph) {
  if (sample.size() != 1 || !sample.contains(kUnnamed)) return;
  std::vector<const Value*> required;
  std::ranges::copy_if(graph.inputs(), std::back_inserter(required), isRequired);
  if (required.size() == 1) sample = {{required[0]->name, sample.at(kUnnamed)}};
}

bool hasShapeOf(const Tensor& tensor, const Value& input) {
  const auto fits = [](int64_t size, Dim dim) {
    return !dim.isConstant() || dim == Dim(size) || !dim.isNonNegative();
  };
  // ONNX Runtime takes a declared rank of 0 for an unknown one.
  return input.rank().value_or(0) == 0 || std::ranges::equal(tensor.dims(), *input.shape(), fits);
}

/// "'a', 'b' and 3 more"
std::string listed(std::vector<std::string> names) {
  constexpr size_t kMostListed = 12;
  if (names.empty()) return "none";
  const size_t rest = names.size() - std::min(names.size(), kMostListed);
  names.resize(names.size() - rest);
  for (std::string& name : names) name = quote(name);
  return fmt::format("{}{}", fmt::join(names, ", "),
                     rest > 0 ? fmt::format(" and {} more", rest) : "");
}

[[noreturn]] void failToMatch(const NamedTensors& sample, const Graph& graph, const Value& unfed) {
  std::vector<std::string> arrays;
  for (const auto& [name, tensor] : sample) arrays.push_back(name);
  std::vector<std::string> inputs;
  for (const Value* input : graph.inputs()) {
    if (isRequired(input)) inputs.push_back(input->name);
  }
  throw Error(fmt::format(
      "it has no array {}; its arrays are {}, and the model's inputs are {}; name each as in "
      "numpy.savez(file, NAME=array)",
      quote(unfed.name), listed(arrays), listed(inputs)));
}

}  // namespace

TensorPtr loadNpy(const fs::path& path) { return parseFile(path, io::parseNpy); }

TensorPtr convertedIfItFits(const Tensor& tensor, DType dtype) {
  if (!isNumeric(tensor.dtype()) || !isNumeric(dtype)) return nullptr;
  const std::vector<double> numbers = tensor.toDoubles().value();
  const auto isInRange = [&](double x) {
    return dtype == DType::Bool ? x == 0 || x == 1 : std::abs(x) < 0x1p53;
  };
  if (!isFloat(dtype) && !std::ranges::all_of(numbers, isInRange)) return nullptr;
  TensorPtr result =
      isFloat(dtype) ? Tensor::fromDoubles(dtype, tensor.dims(), numbers)
                     : Tensor::fromInts(dtype, tensor.dims(), Ints(numbers.begin(), numbers.end()));
  const bool mayRound = isFloat(tensor.dtype()) && isFloat(dtype);
  const auto survives = [&](double before, double after) {
    return mayRound ? std::isfinite(before) == std::isfinite(after) : before == after;
  };
  return std::ranges::equal(numbers, result->toDoubles().value(), survives) ? result : nullptr;
}

NamedTensors loadSample(const fs::path& path, const Model& model) {
  std::error_code error;
  NamedTensors sample =
      fs::is_directory(path, error) ? loadTestDataSet(path, model) : parseFile(path, parseArrays);
  nameLoneArray(sample, model.graph());
  for (const Value* input : model.graph().inputs()) {
    const auto array = sample.find(input->name);
    if (array == sample.end() || array->second->dtype() == input->dtype()) continue;
    if (TensorPtr fitting = convertedIfItFits(*array->second, input->dtype()))
      array->second = fitting;
  }
  return sample;
}

void checkSample(const NamedTensors& sample, const Model& model) {
  for (const Value* input : model.graph().inputs()) {
    if (!input->type.isTensor()) continue;
    const auto array = sample.find(input->name);
    if (array == sample.end()) {
      if (isRequired(input)) failToMatch(sample, model.graph(), *input);
      continue;
    }
    const Tensor& tensor = *array->second;
    if (tensor.dtype() == input->dtype() && hasShapeOf(tensor, *input)) continue;
    throw Error(fmt::format("the array {} is {}[{}], and {} not fit the input, which is {}",
                            quote(input->name), nameOf(tensor.dtype()),
                            fmt::join(tensor.dims(), ", "),
                            tensor.dtype() == input->dtype() ? "does" : "its values do",
                            printable(toString(input->type))));
  }
}

std::vector<std::string> unreadArrays(const NamedTensors& sample, const Model& model) {
  NamedTensors unread = sample;
  for (const Value* input : model.graph().inputs()) {
    unread.erase(input->name);
    if (input->type.composite == nullptr) continue;
    std::erase_if(unread, [&](const auto& array) {
      return array.first.starts_with(input->name + "[") ||
             array.first.starts_with(input->name + ".");
    });
  }
  std::vector<std::string> names;
  for (const auto& [name, tensor] : unread) names.push_back(name);
  return names;
}

}  // namespace onnxopt
