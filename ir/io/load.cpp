#include "ir/io/load.h"

#include <fmt/format.h>

#include <array>

#include "ir/io/external_files.h"
#include "ir/io/proto/model_decoder.h"
#include "ir/io/text/parser.h"

namespace onnxopt {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view diagnosis;
};

constexpr auto kSignatures = std::to_array<Signature>({
    {0, "PK\3\4", "a zip archive, perhaps a PyTorch checkpoint; unpack it or export it to ONNX"},
    {4, "ORTM", "in ONNX Runtime's ORT format; use the .onnx file that it was made from"},
    {4, "TFL3", "a TensorFlow Lite model; convert it to ONNX"},
    {0, "GGUF", "a GGUF file; use an ONNX export of the model"},
    {0, "\x89HDF", "an HDF5 file, perhaps a Keras model; export it to ONNX"},
    {0, "\x93NUMPY", "a NumPy array, not a model"},
    {0, "\x1F\x8B", "compressed with gzip; unpack it"},
    {0, "\x80\x02", "a Python pickle, perhaps a PyTorch checkpoint; export it to ONNX"},
    {0, "\x80\x04", "a Python pickle; export the model to ONNX"},
    {6, "\0\0{\""sv, "a safetensors file, which has no graph; use an ONNX export of the model"},
});

/// What a file that begins with `head` is instead of a model, or empty if we cannot tell.
std::string_view diagnose(std::string_view head) {
  if (head.empty()) return "empty";
  if (io::isLfsPointer(head)) return "a Git LFS pointer; fetch the model with 'git lfs pull'";
  for (const auto& [offset, magic, diagnosis] : kSignatures) {
    if (head.size() > offset && head.substr(offset).starts_with(magic)) return diagnosis;
  }
  head.remove_prefix(std::min(head.find_first_not_of(" \t\r\n\xEF\xBB\xBF"), head.size()));
  if (head.starts_with('<') && head.find("ir_version") != std::string_view::npos) {
    return "in ONNX's text syntax; give it the extension .onnxtxt";
  }
  if (head.starts_with('<')) return "an HTML or XML page, not a model; download the raw file";
  if (head.starts_with('{')) return "JSON text, not a model";
  return "";
}

std::unique_ptr<Model> decodeBinary(std::string_view bytes, io::FileImage* image,
                                    const std::filesystem::path& path) {
  try {
    return io::decodeModel(io::Message(bytes, image), path);
  } catch (const io::WireError&) {
    constexpr size_t kHeadBytes = 256;
    const std::string_view head = bytes.substr(0, kHeadBytes);
    if (image != nullptr) image->fetch(head);
    if (diagnose(head).empty()) throw;
    throw Error(fmt::format("the file is {}", diagnose(head)));
  }
}

std::unique_ptr<Model> decodeText(std::string_view text, const std::filesystem::path& path) {
  if (text.empty() || io::isLfsPointer(text)) {
    throw Error(fmt::format("the file is {}", diagnose(text)));
  }
  const std::string bytes = io::compileText(text);
  return io::decodeModel(io::Message(bytes), path);
}

}  // namespace

std::unique_ptr<Model> loadModel(const std::filesystem::path& path) {
  std::shared_ptr<const DataFile> file = DataFile::open(path);
  try {
    io::FileImage image(file);
    const bool isText = io::isTextPath(path);
    if (isText) image.fetch(image.whole());
    std::unique_ptr<Model> model =
        isText ? decodeText(image.whole(), path) : decodeBinary(image.whole(), &image, path);
    model->sourceFile = std::move(file);
    return model;
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", printable(path.string()), error.what()));
  }
}

std::unique_ptr<Model> parseModel(std::string_view bytes) {
  return decodeBinary(bytes, nullptr, {});
}

std::unique_ptr<Model> parseModelText(std::string_view text) { return decodeText(text, {}); }

}  // namespace onnxopt
