#include "ir/io/samples/samples.h"

#include <catch2/generators/catch_generators.hpp>
#include <numeric>

#include "ir/io/samples/npy.h"
#include "tests/support/io_fixtures.h"

namespace onnxopt::testing::io {
namespace {

using Strings = std::vector<std::string>;

fs::path sample(const char* name) { return fs::path("testdata/samples") / name; }

TEST_CASE("arrays of every layout are read from stored and deflated archives", "[io][samples]") {
  const NamedTensors arrays = loadSample(sample(GENERATE("stored.npz", "deflated.npz")), Model());
  std::vector<double> count(24);
  std::iota(count.begin(), count.end(), 0);
  for (const auto& [name, dtype] : {std::pair("floats", DType::Float),
                                    {"fortran", DType::Int16},
                                    {"big_endian", DType::Double},
                                    {"half", DType::Float16}}) {
    INFO(name);
    CHECK(arrays.at(name)->dtype() == dtype);
    CHECK(arrays.at(name)->dims() == Ints{2, 3, 4});
    CHECK(arrays.at(name)->toDoubles() == count);
  }
  CHECK(arrays.at("big_complex")->bytes()->as<float>()[1] == 2);
  CHECK(sameContents(*arrays.at("flag"), *Tensor::scalar(DType::Bool, 1)));
  CHECK(arrays.at("empty")->dims() == Ints{0, 3});
  CHECK(*arrays.at("unicode")->strings() == Strings{"a", "\u00e9\u6a21\U0001f600", ""});
  CHECK(*arrays.at("bytes")->strings() == Strings{"ab", "c"});
  CHECK(sameContents(*loadNpy(sample("fortran.npy")), *arrays.at("fortran")));
}

TEST_CASE("arrays without an ONNX type are refused", "[io][samples]") {
  CHECK_THROWS_WITH(loadSample(sample("pickled.npz"), Model()),
                    ContainsSubstring("pickled.npz: array 'text'") && ContainsSubstring("astype"));
  CHECK_THROWS_WITH(loadNpy(sample("structured.npy")), ContainsSubstring("structured array"));
  CHECK_THROWS_WITH(loadNpy(sample("dates.npy")), ContainsSubstring("'<M8[s]'"));
  CHECK_THROWS_WITH(loadNpy(sample("stored.npz")), ContainsSubstring("not a NumPy array"));
}

TEST_CASE("a lone array feeds the only input, in that input's type", "[io][samples]") {
  const auto numbers = loadNpy(sample("fortran.npy"))->toDoubles();
  const auto model = modelOf(protoOf("g (float16[] x, uint8[1] w = {0}) => (x) {}"));
  const NamedTensors feed = loadSample(sample("fortran.npy"), *model);
  CHECK(feed.at("x")->dtype() == DType::Float16);
  CHECK(feed.at("x")->toDoubles() == numbers);
  CHECK(unreadArrays(feed, *model).empty());

  const auto flags = modelOf(protoOf("g (bool[] x) => (x) {}"));
  CHECK_THROWS_WITH(checkSample(loadSample(sample("fortran.npy"), *flags), *flags),
                    ContainsSubstring("its values do not fit"));
  const auto two = modelOf(protoOf("g (float[] a, float[] b) => (a) {}"));
  CHECK_THROWS_WITH(checkSample(loadSample(sample("fortran.npy"), *two), *two),
                    ContainsSubstring("'arr_0'") && ContainsSubstring("'a', 'b'"));
  CHECK(unreadArrays(feed, *two) == std::vector<std::string>{"x"});
}

TEST_CASE("truncated and damaged samples are refused", "[io][samples]") {
  const std::string array = readFile(sample("fortran.npy"));
  for (size_t size = 0; size < array.size(); ++size) {
    CHECK_THROWS_AS(onnxopt::io::parseNpy(array.substr(0, size)), Error);
  }
  std::string archive = readFile(sample("stored.npz"));
  CHECK_THROWS_AS(onnxopt::io::parseNpz(archive.substr(0, archive.size() / 2)), Error);
  archive[archive.find("NUMPY") + 140] ^= 1;
  CHECK_THROWS_WITH(onnxopt::io::parseNpz(archive), ContainsSubstring("CRC"));
}

TEST_CASE("a test_data_set feeds inputs by name, or else by position", "[io][samples]") {
  const Scratch scratch;
  const auto model = modelOf(protoOf("g (uint8[1] w = {0}, uint8[1] a, uint8[1] b) => (a) {}"));
  CHECK_THROWS_WITH(loadSample(scratch.path(), *model), ContainsSubstring("input_0.pb"));
  const auto write = [&](const char* file, const char* name, const std::string& bytes) {
    onnx::TensorProto tensor = weightsModel({bytes}).graph().initializer(0);
    tensor.set_name(name);
    writeFile(scratch / file, tensor.SerializeAsString());
  };
  write("input_0.pb", "", "\1");
  write("input_1.pb", "w", "\2");
  const NamedTensors feed = loadSample(scratch.path(), *model);
  CHECK(feed.size() == 2);
  CHECK(feed.at("a")->toInts() == Ints{1});
  CHECK(feed.at("w")->toInts() == Ints{2});
  write("input_2.pb", "a", "\3");
  CHECK_THROWS_WITH(loadSample(scratch.path(), *model), ContainsSubstring("second tensor"));
}

}  // namespace
}  // namespace onnxopt::testing::io
