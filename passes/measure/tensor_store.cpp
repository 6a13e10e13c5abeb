#include "passes/measure/tensor_store.h"

#include "ir/tensor/data_file.h"

namespace onnxopt::measure {

NamedTensors TensorStore::keep(NamedTensors tensors) {
  constexpr size_t kFewestBytes = 4096;
  for (auto& [name, tensor] : tensors) {
    const auto* bytes = std::get_if<std::string>(&tensor->storage());
    if (bytes == nullptr || bytes->size() < kFewestBytes) continue;
    if (file_ == nullptr) {
      file_ = DataFile::createTemporary(folder_.empty() ? std::filesystem::temp_directory_path()
                                                        : folder_);
    }
    const Tensor::FileRange range{file_, file_->append(*bytes), bytes->size()};
    tensor = std::make_shared<const Tensor>(tensor->dtype(), tensor->dims(), range);
  }
  return tensors;
}

}  // namespace onnxopt::measure
