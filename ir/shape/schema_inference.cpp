#include "ir/shape/schema_inference.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <charconv>
#include <deque>

#include "ir/model.h"
#include "ir/ops/operands.h"
#include "ir/ops/redefinitions.h"
#include "ir/shape/sequence_shapes.h"

namespace onnxopt {
namespace {

/// Inference functions read the data only of shapes, axes, scales and the like.
constexpr uint64_t kMostDataBytes = 1024;
constexpr int64_t kDivisibleSize = 5040;

const onnx::OpSchema* schemaOf(const Node& node) {
  const OpName& name = node.opName();
  if (!isStandard(name.op) && !isMachineLearningOperator(node)) return nullptr;
  const int64_t version = node.model().opset(name.domain).value_or(0);
  return onnx::OpSchemaRegistry::Schema(name.type, static_cast<int>(version), name.domain);
}

/// Some inference functions index or divide by an attribute without checking it.
bool isWild(const Attribute& attribute, const Node& node) {
  constexpr int64_t kLargest = 1 << 24;
  const auto* value = std::get_if<int64_t>(&attribute.value);
  if (value == nullptr) return false;
  if (attribute.name == "batch_dims") return *value < 0 || *value > kLargest;
  if (attribute.name == "blocksize" || attribute.name.ends_with("num_heads"))
    return *value < 1 || *value > kLargest;
  if (attribute.name != "axis" || node.input(0) == nullptr) return false;
  const auto rank = static_cast<int64_t>(node.input(0)->rank().value_or(kLargest));
  return *value > rank || *value < -rank - (node.is(Op::OneHot) ? 1 : 0);
}

/// Inference functions count on the checker having passed.
bool fitsSchema(const Node& node, const onnx::OpSchema& schema) {
  const auto within = [](size_t count, int least, int most) {
    return std::cmp_greater_equal(count, least) && std::cmp_less_equal(count, most);
  };
  if (!within(node.inputCount(), schema.min_input(), schema.max_input()) ||
      !within(node.outputCount(), schema.min_output(), schema.max_output())) {
    return false;
  }
  for (size_t i = 0; i < node.inputCount(); ++i) {
    const auto& formal = schema.inputs()[std::min(i, schema.inputs().size() - 1)];
    const Value* input = node.input(i);
    if (input != nullptr ? !input->type.isKnown()
                         : formal.GetOption() != onnx::OpSchema::Optional) {
      return false;
    }
  }
  if (std::ranges::any_of(node.attributes(),
                          [&](const Attribute& each) { return isWild(each, node); }))
    return false;
  if (node.opName().op == Op::SplitToSequence && intOf(node.input(1)) == 0) return false;
  return std::ranges::all_of(schema.attributes(), [&](const auto& entry) {
    return !entry.second.required || node.findAttribute(entry.first) != nullptr;
  });
}

/// Operators for which libonnx and ONNX Runtime disagree on some shapes.
bool hasDoubtfulShapes(const Node& node) {
  using enum Op;
  const Op op = node.opName().op;
  const bool pools = op == AveragePool || op == LpPool || op == MaxPool || op == MaxUnpool;
  return op == Opaque || pools || op == ConvTranspose || op == DFT || op == STFT || op == Range ||
         op == Resize || op == Upsample || op == Slice || op == Einsum || op == StringNormalizer ||
         op == TfIdfVectorizer;
}

void describeTensor(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int32_t>(tensor.dtype()));
  proto.mutable_dims()->Add(tensor.dims().begin(), tensor.dims().end());
  if (tensor.byteSize() > kMostDataBytes) return;
  if (const auto bytes = tensor.bytes()) proto.set_raw_data(bytes->view());
}

void describeAttribute(const Attribute& attribute, onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  if (const auto* integer = std::get_if<int64_t>(&attribute.value)) {
    proto.set_type(Proto::INT);
    proto.set_i(*integer);
  } else if (const auto* number = std::get_if<float>(&attribute.value)) {
    proto.set_type(Proto::FLOAT);
    proto.set_f(*number);
  } else if (const auto* text = std::get_if<std::string>(&attribute.value)) {
    proto.set_type(Proto::STRING);
    proto.set_s(*text);
  } else if (const auto* integers = std::get_if<Ints>(&attribute.value)) {
    proto.set_type(Proto::INTS);
    proto.mutable_ints()->Add(integers->begin(), integers->end());
  } else if (const auto* numbers = std::get_if<std::vector<float>>(&attribute.value)) {
    proto.set_type(Proto::FLOATS);
    proto.mutable_floats()->Add(numbers->begin(), numbers->end());
  } else if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute.value)) {
    proto.set_type(Proto::STRINGS);
    proto.mutable_strings()->Add(texts->begin(), texts->end());
  } else if (const auto* tensor = std::get_if<TensorPtr>(&attribute.value)) {
    proto.set_type(Proto::TENSOR);
    describeTensor(**tensor, *proto.mutable_t());
  } else if (!proto.ParseFromString(attribute.extras)) {
    proto.Clear();
  }
  proto.set_name(attribute.name);
}

/// The tensors in a sequence may differ in shape, and annotations seldom allow for that.
void forgetShapes(onnx::TypeProto& type) {
  if (type.has_tensor_type()) type.mutable_tensor_type()->clear_shape();
  if (type.has_sequence_type()) forgetShapes(*type.mutable_sequence_type()->mutable_elem_type());
  if (type.has_optional_type()) forgetShapes(*type.mutable_optional_type()->mutable_elem_type());
}

/// Shows one node to libonnx.
class NodeContext final : public onnx::InferenceContext {
 public:
  /// How a symbolic dimension is shown to libonnx.
  enum class Symbols : uint8_t {
    /// As a dim_param that is its index here.
    Named,
    /// As a made-up size with many divisors.
    Sized,
  };

  NodeContext(const Node& node, Symbols encoding)
      : node_(node), encoding_(encoding), inputs_(node.inputCount()), outputs_(node.outputCount()) {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (node.input(i) != nullptr) describeType(node.input(i)->type, inputs_[i]);
    }
  }

  /// False if the node will fail when it runs, or libonnx is stricter than the runtime.
  bool infer(const onnx::OpSchema& schema) try {
    schema.GetTypeAndShapeInferenceFunction()(*this);
    return true;
  } catch (const std::exception&) {
    return false;
  }

  bool hasSymbols() const { return !symbols_.empty(); }

  Type outputType(size_t index) {
    onnx::TypeProto& proto = outputs_[index];
    if (proto.value_case() == onnx::TypeProto::VALUE_NOT_SET) return {};
    if (!proto.has_tensor_type()) {
      forgetShapes(proto);
      return {.composite = std::make_shared<const std::string>(proto.SerializeAsString())};
    }
    Type type{.dtype = static_cast<DType>(proto.tensor_type().elem_type())};
    if (!proto.tensor_type().has_shape()) return type;
    type.shape.emplace();
    for (const auto& dim : proto.tensor_type().shape().dim()) type.shape->push_back(dimOf(dim));
    return type;
  }

  const onnx::AttributeProto* getAttribute(const std::string& name) const override {
    const Attribute* attribute = node_.findAttribute(name);
    if (attribute == nullptr) return nullptr;
    describeAttribute(*attribute, attributes_.emplace_back());
    return &attributes_.back();
  }

  const onnx::TensorProto* getInputData(size_t index) const override {
    const Value* input = node_.input(index);
    if (input == nullptr) return nullptr;
    TensorPtr tensor = input->constant();
    if (const auto values = tensor == nullptr ? intsOf(input) : std::nullopt) {
      tensor = Tensor::fromInts(input->dtype(), *staticShapeOf(input), *values);
    }
    if (tensor == nullptr || tensor->byteSize() > kMostDataBytes || !tensor->bytes())
      return nullptr;
    describeTensor(*tensor, data_.emplace_back());
    return &data_.back();
  }

  size_t getNumInputs() const override { return inputs_.size(); }
  size_t getNumOutputs() const override { return outputs_.size(); }
  const onnx::TypeProto* getInputType(size_t index) const override {
    return node_.input(index) != nullptr ? &inputs_[index] : nullptr;
  }
  onnx::TypeProto* getOutputType(size_t index) override { return &outputs_.at(index); }
  onnx::GraphInferencer* getGraphAttributeInferencer(const std::string& /*name*/) override {
    return nullptr;
  }
  const onnx::SparseTensorProto* getInputSparseData(size_t /*index*/) const override {
    return nullptr;
  }
  const onnx::TensorShapeProto* getSymbolicInput(size_t /*index*/) const override {
    return nullptr;
  }

 private:
  void describeType(const Type& type, onnx::TypeProto& proto) {
    if (type.composite != nullptr) {
      if (proto.ParseFromString(*type.composite)) forgetShapes(proto);
      return;
    }
    proto.mutable_tensor_type()->set_elem_type(static_cast<int32_t>(type.dtype));
    if (!type.shape) return;
    onnx::TensorShapeProto& shape = *proto.mutable_tensor_type()->mutable_shape();
    for (const Dim dim : *type.shape) {
      if (dim.isConstant()) {
        shape.add_dim()->set_dim_value(dim.offset());
        continue;
      }
      const auto index = std::ranges::find(symbols_, dim) - symbols_.begin();
      if (index == std::ssize(symbols_)) symbols_.push_back(dim);
      if (encoding_ == Symbols::Named) {
        shape.add_dim()->set_dim_param(std::to_string(index));
      } else {
        shape.add_dim()->set_dim_value(kDivisibleSize);
      }
    }
  }

  Dim dimOf(const onnx::TensorShapeProto::Dimension& dim) const {
    if (dim.has_dim_value()) return dim.dim_value();
    const std::string& text = dim.dim_param();
    size_t index = symbols_.size();
    std::from_chars(text.data(), text.data() + text.size(), index);
    return index < symbols_.size() ? symbols_[index] : Dim();
  }

  const Node& node_;
  Symbols encoding_;
  std::vector<onnx::TypeProto> inputs_;
  std::vector<onnx::TypeProto> outputs_;
  Dims symbols_;
  mutable std::deque<onnx::AttributeProto> attributes_;
  mutable std::deque<onnx::TensorProto> data_;
};

/// Some inference functions read a symbol as the size 0, or pass it on though the axis changes. A
/// true dimension is borne out when the symbols have sizes.
void dropFalseDimensions(const Node& node, const onnx::OpSchema& schema, OutputTypes& outputs) {
  NodeContext probe(node, NodeContext::Symbols::Sized);
  const bool accepted = probe.infer(schema);
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::optional<Dims>& shape = outputs[i].shape;
    const std::optional<Dims> other = accepted ? probe.outputType(i).shape : std::nullopt;
    if (shape && other && shape->size() != other->size()) shape.reset();
    for (size_t axis = 0; shape && axis < shape->size(); ++axis) {
      Dim& dim = (*shape)[axis];
      const int64_t expected = dim.constant().value_or(kDivisibleSize);
      if (other ? (*other)[axis] != expected : expected == 0) dim = Dim();
    }
  }
}

}  // namespace

bool hasSameDefinition(const Node& node, int64_t version, int64_t otherVersion) {
  const OpName& name = node.opName();
  if (isRedefinedBetween(node, version, otherVersion)) return false;
  if (std::max(version, otherVersion) > kNewestOpset) return false;
  const auto schemaIn = [&](int64_t opset) {
    return onnx::OpSchemaRegistry::Schema(name.type, static_cast<int>(opset), name.domain);
  };
  return schemaIn(version) != nullptr && schemaIn(version) == schemaIn(otherVersion);
}

bool inferBySchema(const Node& node, OutputTypes& outputs) {
  const onnx::OpSchema* schema = schemaOf(node);
  if (schema == nullptr || !schema->has_type_and_shape_inference_function()) return false;
  if (!fitsSchema(node, *schema)) return true;
  NodeContext context(node, NodeContext::Symbols::Named);
  const bool trustShapes = context.infer(*schema) && !hasDoubtfulShapes(node);
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = context.outputType(i);
    if (!trustShapes) outputs[i].shape.reset();
  }
  if (trustShapes && context.hasSymbols()) dropFalseDimensions(node, *schema, outputs);
  if (trustShapes && outputs.size() == 1 && outputs[0].isTensor() && !outputs[0].shape)
    outputs[0].shape = shapeFromContainer(node);
  return true;
}

}  // namespace onnxopt
