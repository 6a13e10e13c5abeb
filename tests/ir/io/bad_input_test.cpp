#include <catch2/generators/catch_generators.hpp>

#include "tests/support/io_fixtures.h"

namespace onnxopt::testing::io {
namespace {

using namespace std::string_literals;

/// A model with `depth` subgraphs within each other.
std::string nested(int depth) {
  std::string graph = "g () => (float y) { y = Neg(x) }";
  while (depth-- > 1) graph.insert(0, "g () => (float y) { y = local.Op <body = ").append("> () }");
  return protoOf("g (float x) => (float y) { y = local.Op <body = " + graph + "> () }")
      .SerializeAsString();
}

TEST_CASE("a file of another kind is named for what it is", "[io]") {
  const auto [contents, cause] = GENERATE(table<std::string, std::string>({
      {"", "empty"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"},
      {"\n<!DOCTYPE html>\n<html></html>", "HTML"},
      {"<ir_version: 8> g () => () {}", ".onnxtxt"},
      {"{\"error\": 404}", "JSON"},
      {"PK\3\4archive/data.pkl", "PyTorch"},
      {"\x14\0\0\0ORTM\0\0"s, "ORT format"},
      {"\x1F\x8B\x08", "gzip"},
      {"\x40\0\0\0\0\0\0\0{\"weight\":"s, "safetensors"},
      {"\x08\x08", "no graph"},
      {"\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF", "not valid protobuf"},
  }));
  const Scratch scratch;
  writeFile(scratch / "m.onnx", contents);
  CHECK_THROWS_WITH(loadModel(scratch / "m.onnx"),
                    ContainsSubstring("m.onnx: ") && ContainsSubstring(cause));
}

TEST_CASE("a path that is no file is refused", "[io]") {
  const Scratch scratch;
  CHECK_THROWS_WITH(loadModel(scratch / "absent.onnx"), ContainsSubstring("No such file"));
  CHECK_THROWS_WITH(loadModel(scratch.path()), ContainsSubstring("not a regular file"));
}

TEST_CASE("a file that is cut off anywhere is called truncated", "[io]") {
  onnx::ModelProto proto =
      protoOf("g (float[N] x) => (float[N] y) <float w = {1}> { y = Add(x, w) }");
  proto.mutable_opset_import()->RemoveLast();
  const std::string whole = proto.SerializeAsString();
  for (size_t size = 1; size < whole.size(); ++size) {
    CHECK_THROWS_WITH(parseModel(whole.substr(0, size)), ContainsSubstring("truncated"));
  }
}

TEST_CASE("a broken graph is refused with the name of the culprit", "[io]") {
  const auto [body, cause] = GENERATE(table<std::string, std::string>({
      {"{ a = Neg(y)  y = Neg(a) }", "cycle"},
      {"{ y = local.Op <body = b () => (r) { r = Neg(y) }> () }", "cycle"},
      {"{ y = Neg(ghost) }", "'ghost', which is not defined"},
      {"{ a = local.Op <body = b () => (r) { r = Neg(x) }> ()  y = Neg(r) }", "'r', which is not"},
      {"{ a = Neg(x) }", "output 'y' is not defined"},
      {"{ y = Neg(x)  y = Abs(x) }", "'y' is defined twice"},
      {"<float y = {1}, float y = {2}> {}", "'y' is defined twice"},
      {"<float y = {1}> { y = Neg(x) }", "'y' is defined twice"},
      {"{ y = Add(x) }", "lacks its input 1"},
      {"{ y = Elu <alpha = 1.0, alpha = 2.0> (x) }", "'alpha' twice"},
      {"<float[3] y = {1, 2}> {}", "'y' has 8 bytes of data, but its type and dims need 12"},
      {"<string[1] y = {\"a\", \"b\"}> {}", "2 strings"},
      {"<float[-1] y = {1}> {}", "negative dims"},
      {"<float[4294967296, 4294967296] y = {}> {}", "overflows"},
      {"<float[4611686018427387904] y = {}> {}", "overflows"},
  }));
  INFO(body);
  CHECK_THROWS_WITH(modelOf(protoOf("g (float x) => (float y) " + body)), ContainsSubstring(cause));
}

TEST_CASE("raw data must fit the dimensions", "[io]") {
  onnx::ModelProto proto = weightsModel({"abcd"});
  weight(proto, 0).set_dims(0, GENERATE(3, 5));
  CHECK_THROWS_WITH(modelOf(proto), ContainsSubstring("'w0' has 4 bytes"));
}

TEST_CASE("subgraphs may be nested as deep as protobuf reads them", "[io]") {
  CHECK(protoFromBytes(serializeModel(*parseModel(nested(31)))).graph().node_size() == 1);
  CHECK_THROWS_WITH(parseModel(nested(32)), ContainsSubstring("nested more than 31 deep"));
}

TEST_CASE("bad text is refused with its position", "[io][text]") {
  CHECK_THROWS_WITH(parseModelText("g (float x) =>\n(float y) { y = }"),
                    ContainsSubstring("line: 2"));
  CHECK_THROWS_AS(parseModelText("g () => (w) <int64 w = {99999999999999999999}> {}"), Error);
  std::string deep = "g (";
  for (int i = 0; i < 100000; ++i) deep += "seq(";
  CHECK_THROWS_WITH(parseModelText(deep), ContainsSubstring("nested too deep"));
}

TEST_CASE("bad external data entries are refused", "[io]") {
  const auto [entries, cause] = GENERATE(table<Entries, std::string>({
      {{{"offset", "0"}}, "no location"},
      {{{"location", "/data"}}, "absolute"},
      {{{"location", "C:\\data"}}, "absolute"},
      {{{"location", "../data"}}, "outside"},
      {{{"location", "sub/../../data"}}, "outside"},
      {{{"location", "..\\data"}}, "outside"},
      {{{"location", "link"}}, "outside"},
      {{{"location", "up/data"}}, "outside"},
      {{{"location", "d\0a"s}}, "not a file name"},
      {{{"location", "d"}, {"offset", "-128"}}, "offset '-128'"},
      {{{"location", "d"}, {"offset", "128abc"}}, "offset '128abc'"},
      {{{"location", "d"}, {"offset", "99999999999999999999"}}, "offset '9999"},
      {{{"location", "d"}, {"length", "5"}}, "5 bytes"},
  }));
  const Scratch scratch;
  onnx::ModelProto proto = weightsModel({"abcd"});
  point(weight(proto, 0), entries);
  writeProto(scratch / "in/m.onnx", proto);
  writeFile(scratch / "data", "abcd");
  fs::create_symlink("../data", scratch / "in/link");
  fs::create_directory_symlink("..", scratch / "in/up");
  CHECK_THROWS_WITH(loadModel(scratch / "in/m.onnx"), ContainsSubstring(cause));
}

TEST_CASE("data inside a tensor is not dropped for a file that was never written", "[io]") {
  onnx::ModelProto proto = weightsModel({"abcd"});
  point(weight(proto, 0), {{"location", "d"}});
  weight(proto, 0).set_raw_data("abcd");
  CHECK_THROWS_WITH(modelOf(proto), ContainsSubstring("'w0' has its data inside"));
}

TEST_CASE("external data in a training graph is refused", "[io]") {
  onnx::ModelProto proto = weightsModel({"abcd"});
  point(*proto.add_training_info()->mutable_algorithm()->add_initializer(), {{"location", "d"}});
  CHECK_THROWS_WITH(modelOf(proto), ContainsSubstring("training graph"));
}

}  // namespace
}  // namespace onnxopt::testing::io
