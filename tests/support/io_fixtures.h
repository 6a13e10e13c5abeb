#pragma once

#include <onnx/defs/parser.h>
#include <onnx/onnx_pb.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "ir/invariants.h"
#include "ir/io/load.h"
#include "ir/io/save.h"
#include "ir/support/error.h"
#include "tests/support/scratch.h"

// These tests build and read files with protobuf's generated code, which shares nothing with ours.

namespace onnxopt::testing::io {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using Entries = std::map<std::string, std::string>;

inline onnx::ModelProto protoOf(const std::string& graph, int irVersion = 10) {
  const std::string text = "<ir_version: " + std::to_string(irVersion) +
                           R"(, opset_import: ["" : 21, "local" : 1]>)" + graph;
  onnx::ModelProto proto;
  const auto status = onnx::OnnxParser::Parse(proto, text.c_str());
  INFO(status.ErrorMessage());
  REQUIRE(status.IsOK());
  return proto;
}

inline onnx::ModelProto protoFromBytes(const std::string& bytes) {
  onnx::ModelProto proto;
  REQUIRE(proto.ParseFromString(bytes));
  return proto;
}

inline onnx::ModelProto readProto(const fs::path& path) { return protoFromBytes(readFile(path)); }

inline void writeProto(const fs::path& path, const onnx::ModelProto& proto) {
  writeFile(path, proto.SerializeAsString());
}

inline std::unique_ptr<Model> modelOf(const onnx::ModelProto& proto) {
  auto model = parseModel(proto.SerializeAsString());
  checkInvariants(*model);
  return model;
}

inline onnx::ModelProto roundTrip(const onnx::ModelProto& proto) {
  return protoFromBytes(serializeModel(*modelOf(proto)));
}

/// Bytes that differ from place to place and from seed to seed.
inline std::string pattern(size_t size, unsigned seed) {
  std::string bytes(size, '\0');
  for (char& byte : bytes) {
    seed = seed * 1664525U + 1013904223U;
    byte = static_cast<char>(seed >> 24U);
  }
  return bytes;
}

/// A model whose outputs are its uint8 initializers w0, w1 and so on.
inline onnx::ModelProto weightsModel(const std::vector<std::string>& weights) {
  onnx::ModelProto proto = protoOf("g () => () {}");
  onnx::GraphProto& graph = *proto.mutable_graph();
  for (const std::string& bytes : weights) {
    const std::string name = "w" + std::to_string(graph.initializer_size());
    onnx::TensorProto& tensor = *graph.add_initializer();
    tensor.set_name(name);
    tensor.set_data_type(onnx::TensorProto::UINT8);
    tensor.add_dims(std::ssize(bytes));
    tensor.set_raw_data(bytes);
    graph.add_output()->set_name(name);
  }
  return proto;
}

inline onnx::TensorProto& weight(onnx::ModelProto& proto, int index) {
  return *proto.mutable_graph()->mutable_initializer(index);
}

/// Makes the tensor external, with exactly these entries.
inline void point(onnx::TensorProto& tensor, const Entries& entries) {
  tensor.clear_raw_data();
  tensor.clear_external_data();
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  for (const auto& [key, value] : entries) {
    onnx::StringStringEntryProto& entry = *tensor.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
}

inline Entries entriesOf(const onnx::TensorProto& tensor) {
  Entries entries;
  for (const auto& entry : tensor.external_data()) entries[entry.key()] = entry.value();
  return entries;
}

/// Writes weightsModel with its weights back to back in `location`, and returns it.
inline onnx::ModelProto writeExternalModel(const fs::path& path, const std::string& location,
                                           const std::vector<std::string>& weights) {
  onnx::ModelProto proto = weightsModel(weights);
  std::string data;
  for (int i = 0; i < std::ssize(weights); ++i) {
    point(weight(proto, i), {{"location", location},
                             {"offset", std::to_string(data.size())},
                             {"length", std::to_string(weights[i].size())}});
    data += weights[i];
  }
  writeFile(path.parent_path() / location, data);
  writeProto(path, proto);
  return proto;
}

/// The bytes of each initializer, as a runtime would find them.
inline std::vector<std::string> weightsIn(const fs::path& path) {
  std::vector<std::string> weights;
  const onnx::ModelProto proto = readProto(path);
  for (const onnx::TensorProto& tensor : proto.graph().initializer()) {
    const Entries entries = entriesOf(tensor);
    weights.push_back(entries.empty() ? tensor.raw_data()
                                      : readFile(path.parent_path() / entries.at("location"))
                                            .substr(std::stoul(entries.at("offset")),
                                                    std::stoul(entries.at("length"))));
  }
  return weights;
}

/// Each file in the folder, hidden ones too, with its contents.
inline std::map<std::string, std::string> snapshot(const fs::path& folder) {
  std::map<std::string, std::string> files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    files[entry.path().filename()] = readFile(entry.path());
  }
  return files;
}

/// The names in the folder, sorted and joined by spaces.
inline std::string listing(const fs::path& folder) {
  std::string names;
  for (const auto& file : snapshot(folder)) names += (names.empty() ? "" : " ") + file.first;
  return names;
}

}  // namespace onnxopt::testing::io
