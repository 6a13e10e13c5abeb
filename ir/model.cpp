#include "ir/model.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <array>
#include <deque>
#include <stdexcept>
#include <tuple>

#include "ir/support/pool.h"
#include "ir/tensor/data_file.h"

namespace onnxopt {
namespace {

constexpr uint64_t kLargeTensorBytes = 64U << 10U;
constexpr uint64_t kLargeTensorBudget = 64U << 20U;

/// The size of a large tensor that is held in memory, and 0 for any other.
uint64_t largeResidentBytes(const TensorPtr& tensor) {
  const auto* owned = tensor != nullptr ? std::get_if<std::string>(&tensor->storage()) : nullptr;
  return owned != nullptr && owned->size() >= kLargeTensorBytes ? owned->size() : 0;
}

}  // namespace

struct Model::Storage {
  using OpKey = std::tuple<std::string_view, std::string_view, std::string_view>;

  DimTable dims;
  std::deque<OpName> opNames;
  absl::flat_hash_map<OpKey, const OpName*> opNamesByKey;
  std::array<const OpName*, kOpCount> standardOpNames{};
  Pool<Value> values;
  Pool<Node> nodes;
  Pool<Graph> graphs;
  std::vector<Value*> constants;
  uint64_t residentBytes = 0;
  std::shared_ptr<DataFile> spillFile;
};

Model::Model() : storage_(std::make_unique<Storage>()), graph_(&newGraph()) {}

Model::~Model() = default;

Graph& Model::newGraph() { return storage_->graphs.add(*this); }

Node& Model::newNode(const OpName& opName) { return storage_->nodes.add(opName); }

Value* Model::newValue(Value::Kind kind) { return &storage_->values.add(kind); }

DimTable& Model::dims() const { return storage_->dims; }

size_t Model::nodeIdLimit() const { return storage_->nodes.size(); }
size_t Model::valueIdLimit() const { return storage_->values.size(); }
size_t Model::graphIdLimit() const { return storage_->graphs.size(); }

std::optional<int64_t> Model::opset(std::string_view domain) const {
  // Asked for every node, and nearly always of the default domain.
  if (domain.empty() && !opsets.empty() && opsets[0].domain.empty()) return opsets[0].version;
  const auto found = std::ranges::find(opsets, domain, &OpsetImport::domain);
  return found != opsets.end() ? std::optional(found->version) : std::nullopt;
}

const OpName& Model::opName(std::string_view domain, std::string_view type,
                            std::string_view overload) {
  if (domain == "ai.onnx") domain = "";
  const auto found = storage_->opNamesByKey.find(Storage::OpKey(domain, type, overload));
  if (found != storage_->opNamesByKey.end()) return *found->second;
  Op op = overload.empty() ? findOp(type, domain) : Op::Opaque;
  if (op != Op::Opaque) {
    // A function may use a domain that the model does not import.
    const int64_t newest = domain.empty() ? kNewestOpset : 1;
    const int64_t version = opset(domain).value_or(newest);
    if (version > newest || version < firstOpset(op)) op = Op::Opaque;
  }
  const OpName& name = storage_->opNames.emplace_back(std::string(domain), std::string(type),
                                                      std::string(overload), op);
  storage_->opNamesByKey.emplace(Storage::OpKey(name.domain, name.type, name.overload), &name);
  return name;
}

const OpName& Model::opName(Op op) {
  static const OpName kReturn{.domain = "", .type = "Return", .overload = "", .op = Op::Return};
  if (op == Op::Return) return kReturn;
  const OpName*& cached = storage_->standardOpNames[static_cast<size_t>(op)];
  if (cached == nullptr) cached = &opName(domainOf(op), nameOf(op));
  return *cached;
}

Value* Model::addConstant(TensorPtr tensor, std::string name) {
  Value* value = storage_->constants.emplace_back(newValue(Value::Kind::Constant));
  value->name = std::move(name);
  value->type.dtype = tensor->dtype();
  value->type.shape.emplace(tensor->dims().begin(), tensor->dims().end());
  value->tensor_ = withinMemoryBudget(std::move(tensor));
  return value;
}

Value* Model::addSparseConstant(SparseTensorPtr tensor, std::string name) {
  Value* value = storage_->constants.emplace_back(newValue(Value::Kind::Constant));
  value->name = std::move(name);
  value->sparse_ = std::move(tensor);
  return value;
}

void Model::eraseConstant(Value& constant) {
  storage_->residentBytes -= largeResidentBytes(constant.constant());
  release(constant);
}

std::vector<Value*> Model::constants() const {
  std::erase_if(storage_->constants, [](const Value* value) { return !value->isConstant(); });
  return storage_->constants;
}

TensorPtr Model::withinMemoryBudget(TensorPtr tensor) {
  const uint64_t size = largeResidentBytes(tensor);
  if (storage_->residentBytes + size <= kLargeTensorBudget) {
    storage_->residentBytes += size;
    return tensor;
  }
  std::shared_ptr<DataFile>& file = storage_->spillFile;
  if (file == nullptr) {
    file = DataFile::createTemporary(spillFolder.empty() ? std::filesystem::temp_directory_path()
                                                         : spillFolder);
  }
  const uint64_t offset = file->append(std::get<std::string>(tensor->storage()));
  return std::make_shared<const Tensor>(tensor->dtype(), tensor->dims(),
                                        Tensor::FileRange{file, offset, size}, nullptr,
                                        tensor->extras());
}

void Model::release(Value& value) {
  if (!value.isUnused())
    throw std::logic_error("erasing a value that is still read: " + value.name);
  value.kind_ = Value::Kind::Erased;
  value.producer_ = nullptr;
  value.inputOf_ = nullptr;
  value.tensor_.reset();
  value.sparse_.reset();
  value.contents.reset();
  value.declared.reset();
  value.type = {};
  std::string().swap(value.name);
}

}  // namespace onnxopt
