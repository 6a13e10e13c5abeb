// The input is a tensor's external_data, as lines of "key=value". Whatever they say, only files
// in the model's folder are read, and saving keeps the bytes.

#include <absl/strings/str_split.h>

#include "ir/io/load.h"
#include "ir/io/proto/wire_writer.h"
#include "ir/io/save.h"
#include "ir/tensor/data_file.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/scratch.h"

namespace onnxopt::testing {
namespace {

constexpr int64_t kTensorBytes = 2000;
/// Larger than any input, so that its size tells the file that must never be read.
constexpr size_t kOutsideBytes = 1U << 20U;

struct Folders {
  Folders() {
    std::string data;
    for (int i = 0; data.size() < 2 * kTensorBytes; ++i) data += std::to_string(i);
    writeFile(scratch / "in/sub/data", data);
    writeFile(scratch / "outside", std::string(kOutsideBytes, 'x'));
    std::filesystem::create_symlink("sub/data", scratch / "in/inner");
    std::filesystem::create_symlink("../outside", scratch / "in/outer");
  }

  Scratch scratch;
};

void writeTensor(io::WireWriter& out, std::string_view lines) {
  out.integer(io::tensor_tag::kDims, kTensorBytes);
  out.integer(io::tensor_tag::kDataType, static_cast<int64_t>(DType::UInt8));
  out.integer(io::tensor_tag::kIsExternal, 1);
  for (const std::string_view line : absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
    const std::pair<std::string_view, std::string_view> entry = absl::StrSplit(line, '=');
    out.message(io::tensor_tag::kExternalData, [&] {
      out.text(io::entry_tag::kKey, entry.first);
      out.text(io::entry_tag::kValue, entry.second);
    });
  }
}

}  // namespace

void fuzz(std::string_view bytes) {
  static const Folders folders;
  io::WireWriter out;
  out.message(io::model_tag::kGraph,
              [&] { out.message(io::graph_tag::kInitializer, [&] { writeTensor(out, bytes); }); });
  const std::filesystem::path path = folders.scratch / "in/model.onnx";
  std::filesystem::remove(path);
  writeFile(path, out.toString());

  const auto model = unlessRefused([&] { return loadModel(path); });
  if (!model) return;
  const TensorPtr tensor = (*model)->constants()[0]->constant();
  require(tensor->isMissing() || (*model)->externalFiles[0].file->size() != kOutsideBytes);
  require(sameContents(*tensor, *parseModel(serializeModel(**model))->constants()[0]->constant()));
  for (const char* output : {"in/beside.onnx", "elsewhere/model.onnx"}) {
    unlessRefused([&] {
      return saveModel(**model, folders.scratch / output,
                       {.externalData = ExternalData::Share, .dryRun = true});
    });
  }
}

}  // namespace onnxopt::testing
