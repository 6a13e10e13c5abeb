#include "ir/io/text/printer.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "ir/support/error.h"
#include "ir/tensor/dtype.h"

namespace onnxopt::io {
namespace {

using onnx::AttributeProto;

constexpr size_t kAbridgedElements = 32;

bool isIdentifier(std::string_view name) {
  return !name.empty() && !absl::ascii_isdigit(name[0]) &&
         std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

/// Whether the parser takes `name` for a name wherever it stands, and not for a type or a number.
bool isPlainName(std::string_view name) {
  constexpr auto kKeywords = std::to_array<std::string_view>(
      {"seq", "map", "optional", "sparse_tensor", "opaque", "inf", "infinity", "nan"});
  for (auto dtype = static_cast<int>(DType::Float); dtype <= static_cast<int>(DType::Int2);
       ++dtype) {
    if (name == nameOf(static_cast<DType>(dtype))) return false;
  }
  return isIdentifier(name) && std::ranges::count(kKeywords, absl::AsciiStrToLower(name)) == 0;
}

std::string literal(std::string_view text) {
  return '"' + absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}}) + '"';
}

std::string identifier(std::string_view name) {
  return isPlainName(name) ? std::string(name) : literal(name);
}

/// The shortest text that reads back as `value`, and never as an integer.
template <typename Real>
std::string real(Real value) {
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

template <typename T>
T load(std::string_view bytes) {
  T value{};
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

/// The bytes behind each number in a tensor's text. Narrower elements are packed into bytes.
size_t numberWidth(DType dtype) {
  const bool isComplex = dtype == DType::Complex64 || dtype == DType::Complex128;
  return static_cast<size_t>(std::max(bitWidth(dtype) / (isComplex ? 16 : 8), 1));
}

/// Floats of fewer than 32 bits are written as their bits.
std::string number(DType dtype, std::string_view bytes) {
  if (dtype == DType::Float || dtype == DType::Complex64) return real(load<float>(bytes));
  if (dtype == DType::Double || dtype == DType::Complex128) return real(load<double>(bytes));
  if (!isSignedInteger(dtype)) return std::to_string(load<uint64_t>(bytes));
  const size_t unusedBits = 64 - 8 * bytes.size();
  return std::to_string(static_cast<int64_t>(load<uint64_t>(bytes) << unusedBits) >> unusedBits);
}

template <typename Range, typename Print>
std::string join(Range&& items, Print print, std::string_view separator = ", ") {
  std::string text;
  std::string_view lead;
  for (auto&& item : items) (text += std::exchange(lead, separator)) += print(item);
  return text;
}

template <typename Entries>
std::string entries(const Entries& list) {
  const auto entry = [](const auto& each) {
    return literal(each.key()) + ": " + literal(each.value());
  };
  return "[" + join(list, entry) + "]";
}

template <typename Opsets>
std::string opsets(const Opsets& list) {
  const auto opset = [](const auto& each) {
    return fmt::format("{} : {}", literal(each.domain()), each.version());
  };
  return "opset_import: [" + join(list, opset) + "]";
}

std::string optionalField(std::string_view key, std::string_view text, bool isPresent) {
  return isPresent ? fmt::format(", {}: {}", key, literal(text)) : "";
}

/// Takes mutable messages, and removes from them the names that it may drop.
class Printer {
 public:
  explicit Printer(Tensors tensors) : tensors_(tensors) {}

  const std::string& omission() const { return omission_; }

  std::string model(onnx::ModelProto& m) {
    if (m.training_info_size() > 0) omit("training information");
    std::string text = fmt::format("<ir_version: {}, {}", m.ir_version(), opsets(m.opset_import()));
    text += optionalField("producer_name", m.producer_name(), m.has_producer_name());
    text += optionalField("producer_version", m.producer_version(), m.has_producer_version());
    text += optionalField("domain", m.domain(), m.has_domain());
    if (m.has_model_version()) text += fmt::format(", model_version: {}", m.model_version());
    text += optionalField("doc_string", m.doc_string(), m.has_doc_string());
    if (m.metadata_props_size() > 0) text += ", metadata_props: " + entries(m.metadata_props());
    text += ">\n" + graph(*m.mutable_graph()) + "\n";
    for (onnx::FunctionProto& each : *m.mutable_functions()) text += "\n" + function(each) + "\n";
    return text;
  }

  std::string type(const onnx::TypeProto& t) {
    if (t.has_tensor_type()) return tensorType(t.tensor_type());
    if (t.has_sequence_type()) return "seq(" + type(t.sequence_type().elem_type()) + ")";
    if (t.has_optional_type()) return "optional(" + type(t.optional_type().elem_type()) + ")";
    if (t.has_sparse_tensor_type()) {
      return "sparse_tensor(" + tensorType(t.sparse_tensor_type()) + ")";
    }
    if (t.has_map_type()) {
      return fmt::format("map({}, {})", nameOf(static_cast<DType>(t.map_type().key_type())),
                         type(t.map_type().value_type()));
    }
    omit("an opaque or incomplete type");
    return "unknown";
  }

 private:
  void omit(std::string what) {
    if (omission_.empty()) omission_ = std::move(what);
  }

  template <typename Proto>
  void omitNotes(Proto& proto, std::string_view kind) {
    if (proto.doc_string().empty()) proto.clear_doc_string();
    if (proto.has_doc_string() || proto.metadata_props_size() > 0) {
      omit(fmt::format("the doc_string or metadata of the {} {}", kind, quote(proto.name())));
    }
  }

  std::string function(onnx::FunctionProto& f) {
    std::string text = "<" + opsets(f.opset_import()) + optionalField("domain", f.domain(), true);
    text += optionalField("overload", f.overload(), f.has_overload());
    text += optionalField("doc_string", f.doc_string(), f.has_doc_string());
    text += ">\n" + identifier(f.name());
    std::vector<std::string> parameters;
    for (const std::string& name : f.attribute()) parameters.push_back(identifier(name));
    for (AttributeProto& each : *f.mutable_attribute_proto()) parameters.push_back(attribute(each));
    if (!parameters.empty()) text += " <" + join(parameters, std::identity()) + ">";
    text += fmt::format(" ({}) => ({})", join(f.input(), identifier), join(f.output(), identifier));
    return text + body({}, f);
  }

  std::string graph(onnx::GraphProto& g) {
    omitNotes(g, "graph");
    if (g.sparse_initializer_size() > 0) omit("sparse initializers");
    // A subgraph's name stands where a quoted one would be a string attribute.
    if (!indent_.empty() && !isPlainName(g.name())) g.set_name("graph");
    const auto declare = [&](onnx::ValueInfoProto& each) { return valueInfo(each); };
    std::string text =
        fmt::format("{} ({}) => ({})", identifier(g.name()), join(*g.mutable_input(), declare),
                    join(*g.mutable_output(), declare));
    std::vector<std::string> initializers;
    for (onnx::TensorProto& each : *g.mutable_initializer()) {
      initializers.push_back(tensor(each, " " + identifier(each.name()) + " ="));
    }
    return text + body(std::move(initializers), g);
  }

  template <typename Proto>
  std::string body(std::vector<std::string> declarations, Proto& proto) {
    const std::string outer = std::exchange(indent_, indent_ + "  ");
    for (onnx::ValueInfoProto& each : *proto.mutable_value_info()) {
      declarations.push_back(valueInfo(each));
    }
    std::string text;
    if (!declarations.empty()) {
      text +=
          fmt::format("\n{}<{}>", indent_, join(declarations, std::identity(), ",\n " + indent_));
    }
    text += " {\n";
    for (onnx::NodeProto& each : *proto.mutable_node()) text += indent_ + node(each) + "\n";
    indent_ = outer;
    return text + outer + "}";
  }

  std::string node(onnx::NodeProto& n) {
    omitNotes(n, "node");
    std::string text = n.name().empty() ? "" : "[" + identifier(n.name()) + "] ";
    text += join(n.output(), identifier) + " = ";
    if (!n.domain().empty()) text += n.domain() + ".";
    text += n.op_type();
    if (!n.overload().empty()) text += ":" + n.overload();
    if (n.attribute_size() > 0) {
      const auto print = [&](AttributeProto& each) { return attribute(each); };
      text += " <" + join(*n.mutable_attribute(), print) + "> ";
    }
    return text + "(" + join(n.input(), identifier) + ")";
  }

  std::string attribute(AttributeProto& a) {
    const std::string value = attributeValue(a);
    const bool needsType = a.has_type() && (value == "[]" || a.has_ref_attr_name());
    if (!needsType) return a.name() + " = " + value;
    const std::string kind = absl::AsciiStrToLower(AttributeProto::AttributeType_Name(a.type()));
    return fmt::format("{}: {} = {}", a.name(), kind, value);
  }

  std::string attributeValue(AttributeProto& a) {
    if (a.has_ref_attr_name()) return "@" + identifier(a.ref_attr_name());
    switch (a.type()) {
      case AttributeProto::INT:
        return std::to_string(a.i());
      case AttributeProto::FLOAT:
        return real(a.f());
      case AttributeProto::STRING:
        return literal(a.s());
      case AttributeProto::INTS:
        return "[" + join(a.ints(), [](int64_t each) { return std::to_string(each); }) + "]";
      case AttributeProto::FLOATS:
        return "[" + join(a.floats(), real<float>) + "]";
      case AttributeProto::STRINGS:
        return "[" + join(a.strings(), literal) + "]";
      case AttributeProto::GRAPH:
        return graph(*a.mutable_g());
      case AttributeProto::TYPE_PROTO:
        return type(a.tp());
      case AttributeProto::TENSOR:
        a.mutable_t()->set_name("");
        return tensor(*a.mutable_t(), a.t().external_data_size() > 0 ? " =" : "");
      default:
        omit("the value of the attribute " + quote(a.name()));
        return "...";
    }
  }

  std::string tensor(onnx::TensorProto& t, std::string_view label) {
    omitNotes(t, "tensor");
    std::string text(nameOf(static_cast<DType>(t.data_type())));
    if (t.dims_size() > 0) {
      text += "[" + join(t.dims(), [](int64_t dim) { return std::to_string(dim); }) + "]";
    }
    text += label;
    if (t.external_data_size() > 0) return text + " " + entries(t.external_data());
    return text + " {" + elements(t) + "}";
  }

  std::string elements(const onnx::TensorProto& t) const {
    const auto dtype = static_cast<DType>(t.data_type());
    if (dtype == DType::String) return join(t.string_data(), literal);
    const std::string_view bytes = t.raw_data();
    const size_t width = numberWidth(dtype);
    std::string text;
    for (size_t i = 0; i < bytes.size() / width; ++i) {
      if (i > 0) text += ", ";
      if (i == kAbridgedElements && tensors_ == Tensors::Abridged) return text + "...";
      text += number(dtype, bytes.substr(i * width, width));
    }
    return text;
  }

  std::string valueInfo(onnx::ValueInfoProto& info) {
    omitNotes(info, "value");
    return (info.has_type() ? type(info.type()) + " " : "") + identifier(info.name());
  }

  template <typename TensorType>
  static std::string tensorType(const TensorType& t) {
    std::string text(nameOf(static_cast<DType>(t.elem_type())));
    if (t.has_shape() && t.shape().dim_size() == 0) return text;
    const auto dimension = [](const onnx::TensorShapeProto::Dimension& dim) -> std::string {
      if (dim.has_dim_value()) return std::to_string(dim.dim_value());
      if (!dim.has_dim_param()) return "?";
      return isIdentifier(dim.dim_param()) ? dim.dim_param() : literal(dim.dim_param());
    };
    return text + "[" + join(t.shape().dim(), dimension) + "]";
  }

  Tensors tensors_;
  std::string indent_;
  std::string omission_;
};

}  // namespace

PrintedText printText(std::string_view serialized, Tensors tensors) {
  onnx::ModelProto proto;
  if (!proto.ParseFromString(serialized)) throw Error("the model has a damaged field");
  Printer printer(tensors);
  std::string text = printer.model(proto);
  return {std::move(text), printer.omission(), proto.SerializeAsString()};
}

std::string printType(std::string_view serialized) {
  onnx::TypeProto proto;
  return proto.ParseFromString(serialized) ? Printer(Tensors::Whole).type(proto) : "unknown";
}

}  // namespace onnxopt::io
