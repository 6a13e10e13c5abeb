#include <sys/stat.h>

#include <catch2/generators/catch_generators.hpp>
#include <fstream>

#include "tests/support/io_fixtures.h"

namespace onnxopt::testing::io {
namespace {

const std::vector<std::string>& someWeights() {
  static const std::vector weights{pattern(100, 1), pattern(2001, 2), pattern(70001, 3)};
  return weights;
}

SaveResult resave(const fs::path& from, const fs::path& to,
                  ExternalData mode = ExternalData::Auto) {
  return saveModel(*loadModel(from), to, {.externalData = mode});
}

Entries entriesIn(const fs::path& path, int index) {
  return entriesOf(readProto(path).graph().initializer(index));
}

/// Adds an output with a tensor that no file holds yet.
void addNewWeight(Model& model, const std::string& bytes) {
  Value* value = model.addConstant(Tensor::fromBytes(DType::UInt8, {std::ssize(bytes)}, bytes));
  model.graph().addOutput(value, {.name = "new" + std::to_string(model.graph().outputCount())});
}

TEST_CASE("weights inside the model stay inside, and are not read on loading", "[io]") {
  const Scratch scratch;
  writeProto(scratch / "in.onnx", weightsModel(someWeights()));
  const auto model = loadModel(scratch / "in.onnx");
  CHECK(std::holds_alternative<Tensor::FileRange>(model->constants()[2]->constant()->storage()));
  const ExternalData mode = GENERATE(ExternalData::Auto, ExternalData::Copy);
  const SaveResult result = saveModel(*model, scratch / "in.onnx", {.externalData = mode});
  CHECK(listing(scratch.path()) == "in.onnx");
  CHECK(weightsIn(scratch / "in.onnx") == someWeights());
  CHECK(result.totalBytes == fs::file_size(scratch / "in.onnx"));
}

TEST_CASE("large packed floats stay in the file too", "[io]") {
  const Scratch scratch;
  onnx::ModelProto proto = protoOf("g () => (w) <float[5000] w = {}> {}");
  for (int i = 0; i < 5000; ++i) weight(proto, 0).add_float_data(static_cast<float>(i));
  writeProto(scratch / "in.onnx", proto);
  const TensorPtr tensor = loadModel(scratch / "in.onnx")->constants()[0]->constant();
  CHECK(std::holds_alternative<Tensor::FileRange>(tensor->storage()));
  CHECK(tensor->toDoubles()->back() == 4999);
}

TEST_CASE("an output elsewhere gets a copy of the bytes still in use", "[io]") {
  const Scratch scratch;
  std::vector weights{pattern(5000, 4), pattern(100, 1), pattern(2001, 2), pattern(1 << 20, 3)};
  onnx::ModelProto proto = writeExternalModel(scratch / "in/m.onnx", "m.onnx.data", weights);
  Entries stale = entriesOf(weight(proto, 3));
  stale.insert({{"checksum", "00"}, {"prepacked_0", "MatMul+0|0;64;0"}});
  point(weight(proto, 3), stale);
  writeProto(scratch / "in/m.onnx", proto);

  const auto model = loadModel(scratch / "in/m.onnx");
  model->graph().eraseOutput(0);
  model->eraseConstant(*model->constants()[0]);
  weights.erase(weights.begin());
  const fs::path out = scratch / "new/folder/m.onnx";
  CHECK(saveModel(*model, out).dataFile == scratch / "new/folder/m.onnx.data");
  CHECK(weightsIn(out) == weights);
  CHECK(entriesIn(out, 0).empty());
  CHECK(entriesIn(out, 1).at("offset") == "0");
  CHECK(entriesIn(out, 2) ==
        Entries{{"location", "m.onnx.data"}, {"offset", "65536"}, {"length", "1048576"}});
}

TEST_CASE("an output shares the input's data on request, and new weights get a new file", "[io]") {
  const Scratch scratch;
  writeExternalModel(scratch / "in.onnx", "weights", someWeights());
  const std::string data = readFile(scratch / "weights");
  const auto model = loadModel(scratch / "in.onnx");
  const SaveOptions sharing{.externalData = ExternalData::Share};
  CHECK(saveModel(*model, scratch / "out.onnx", sharing).sharedLocations ==
        std::vector<std::string>{"weights"});
  CHECK(listing(scratch.path()) == "in.onnx out.onnx weights");

  addNewWeight(*model, pattern(20000, 9));
  saveModel(*model, scratch / "out.onnx", sharing);
  CHECK(readFile(scratch / "out.onnx.data") == pattern(20000, 9));
  CHECK(weightsIn(scratch / "out.onnx")[2] == someWeights()[2]);
  CHECK(readFile(scratch / "weights") == data);
}

TEST_CASE("working in place never takes the name of the input's data", "[io]") {
  const Scratch scratch;
  const fs::path path = scratch / "m.onnx";
  writeExternalModel(path, "m.onnx.data", someWeights());
  std::vector expected = someWeights();
  for (const unsigned seed : {8, 9}) {
    const auto model = loadModel(path);
    addNewWeight(*model, expected.emplace_back(pattern(20000, seed)));
    saveModel(*model, path);
  }
  CHECK(listing(scratch.path()) == "m.onnx m.onnx.1.data m.onnx.2.data m.onnx.data");
  CHECK(weightsIn(path) == expected);
}

TEST_CASE("the modes copy, inline and external do as they say", "[io]") {
  const Scratch scratch;
  writeExternalModel(scratch / "in.onnx", "weights", someWeights());
  CHECK(
      resave(scratch / "in.onnx", scratch / "a.onnx", ExternalData::Copy).sharedLocations.empty());
  resave(scratch / "in.onnx", scratch / "b.onnx", ExternalData::Inline);
  resave(scratch / "b.onnx", scratch / "c.onnx", ExternalData::External);
  CHECK(listing(scratch.path()) == "a.onnx a.onnx.data b.onnx c.onnx c.onnx.data in.onnx weights");
  for (const char* name : {"a.onnx", "b.onnx", "c.onnx"}) {
    CHECK(weightsIn(scratch / name) == someWeights());
  }
}

TEST_CASE("what ONNX Runtime needs for its shapes stays inside", "[io]") {
  const Scratch scratch;
  onnx::ModelProto proto = weightsModel({pattern(8000, 1)});
  weight(proto, 0).set_data_type(onnx::TensorProto::INT64);
  weight(proto, 0).set_dims(0, 1000);
  saveModel(*modelOf(proto), scratch / "m.onnx", {.externalData = ExternalData::External});
  CHECK(listing(scratch.path()) == "m.onnx");
}

TEST_CASE("two tensors on one range are written once", "[io]") {
  const Scratch scratch;
  writeExternalModel(scratch / "in/m.onnx", "d", {pattern(4000, 1)});
  const auto model = loadModel(scratch / "in/m.onnx");
  model->addConstant(model->constants()[0]->constant()->reshaped({2, 2000}));
  saveModel(*model, scratch / "m.onnx");
  CHECK(fs::file_size(scratch / "m.onnx.data") == 4000);
  CHECK(weightsIn(scratch / "m.onnx") == std::vector(2, pattern(4000, 1)));
}

TEST_CASE("packed copies follow their weight into the new data file", "[io]") {
  const Scratch scratch;
  const auto model = modelOf(weightsModel({"abcd"}));
  SaveOptions options;
  options.packedCopies[model->constants()[0]->constant().get()] = {
      {.key = "MatMul+7", .buffers = {Tensor::fromBytes(DType::UInt8, {2}, "xy")}}};
  saveModel(*model, scratch / "m.onnx", options);
  CHECK(entriesIn(scratch / "m.onnx", 0).at("prepacked_0") == "MatMul+7|64;2;0");
  CHECK(readFile(scratch / "m.onnx.data").substr(64) == "xy");
}

TEST_CASE("availability is judged per file, and references are kept exactly", "[io]") {
  const Scratch scratch;
  const fs::path in = scratch / "in/m.onnx";
  const fs::path out = scratch / "out/m.onnx";
  onnx::ModelProto proto = writeExternalModel(in, "m.onnx.data", {"tiny", pattern(2000, 1)});
  point(weight(proto, 0), {{"location", "./m.onnx.data"}, {"checksum", "00"}});
  writeProto(in, proto);
  const auto [contents, problem] = GENERATE(table<std::string, std::string>(
      {{"", "missing"}, {"tiny, then cut off", "short"}, {"version https://git-lfs.x/v1", "LFS"}}));
  writeFile(scratch / "in/m.onnx.data", contents);
  if (contents.empty()) fs::remove(scratch / "in/m.onnx.data");

  const auto model = loadModel(in);
  REQUIRE(model->externalFiles.size() == 1);
  CHECK_THAT(model->externalFiles[0].problem, ContainsSubstring(problem));
  CHECK(model->constants()[0]->constant()->isMissing());
  addNewWeight(*model, pattern(20000, 9));
  const SaveResult result = saveModel(*model, out, {.externalData = ExternalData::External});
  CHECK_FALSE(result.missingLocations.empty());
  CHECK(result.occupiedLocations.empty());
  CHECK(listing(out.parent_path()) == "m.onnx m.onnx.1.data");
  for (const int i : {0, 1}) CHECK(entriesIn(out, i) == entriesOf(weight(proto, i)));

  CHECK_THROWS_WITH(saveModel(*model, scratch / "out/m.onnx.data"),
                    ContainsSubstring("external data"));
}

TEST_CASE("locations are read leniently and written plainly", "[io]") {
  const Scratch scratch;
  onnx::ModelProto proto = weightsModel({pattern(2000, 1)});
  point(weight(proto, 0), {{"location", "sub\\v1..data"}});
  writeProto(scratch / "in.onnx", proto);
  writeFile(scratch / "sub/v1..data", pattern(2000, 1) + "the next tensor");
  resave(scratch / "in.onnx", scratch / "out.onnx", ExternalData::Share);
  CHECK(entriesIn(scratch / "out.onnx", 0) ==
        Entries{{"location", "sub/v1..data"}, {"offset", "0"}, {"length", "2000"}});
}

TEST_CASE("a Hugging Face cache is read, and its blobs are neither shared nor changed", "[io]") {
  const Scratch scratch;
  writeExternalModel(scratch / "blobs/model", "data", someWeights());
  const auto blobs = snapshot(scratch / "blobs");
  fs::create_directories(scratch / "snapshots/main");
  fs::create_symlink("../../blobs/model", scratch / "snapshots/main/m.onnx");
  fs::create_symlink("../../blobs/data", scratch / "snapshots/main/data");
  const fs::path path = scratch / "snapshots/main/m.onnx";
  CHECK(resave(path, path).sharedLocations.empty());
  CHECK(weightsIn(path) == someWeights());
  CHECK(snapshot(scratch / "blobs") == blobs);
}

TEST_CASE("a model may have more data files than a process has descriptors", "[io]") {
  const Scratch scratch;
  std::vector<std::string> weights;
  weights.reserve(1100);
  for (unsigned i = 0; i < 1100; ++i) weights.push_back(pattern(1024, i));
  onnx::ModelProto proto = weightsModel(weights);
  for (int i = 0; i < std::ssize(weights); ++i) {
    writeFile(scratch / std::to_string(i), weights[i]);
    point(weight(proto, i), {{"location", std::to_string(i)}});
  }
  writeProto(scratch / "in.onnx", proto);
  resave(scratch / "in.onnx", scratch / "out.onnx", ExternalData::Inline);
  CHECK(weightsIn(scratch / "out.onnx") == weights);
}

TEST_CASE("an output that would harm something is refused", "[io]") {
  const Scratch scratch;
  writeExternalModel(scratch / "in.onnx", "weights", someWeights());
  const auto before = snapshot(scratch.path());
  CHECK_THROWS_WITH(resave(scratch / "in.onnx", scratch / "weights"),
                    ContainsSubstring("external data"));
  CHECK_THROWS_WITH(resave(scratch / "in.onnx", scratch.path()), ContainsSubstring("folder"));
  CHECK_THROWS_WITH(resave(scratch / "in.onnx", scratch / "in.onnx/m"),
                    ContainsSubstring("cannot write"));
  CHECK(snapshot(scratch.path()) == before);
  REQUIRE(::mkfifo((scratch / "pipe").c_str(), 0600) == 0);
  CHECK_THROWS_WITH(resave(scratch / "in.onnx", scratch / "pipe"),
                    ContainsSubstring("regular file"));
}

TEST_CASE("an output may have as long a name as its data file can", "[io]") {
  const Scratch scratch;
  writeExternalModel(scratch / "in/m.onnx", "weights", someWeights());
  const fs::path out = scratch / (std::string(245, 'a') + ".onnx");
  for (int run = 0; run < 2; ++run) resave(scratch / "in/m.onnx", out);
  CHECK(weightsIn(out) == someWeights());
}

TEST_CASE("a replaced output keeps its permissions, and progress reaches the total", "[io]") {
  const Scratch scratch;
  writeExternalModel(scratch / "in/m.onnx", "weights", someWeights());
  writeFile(scratch / "m.onnx", "older");
  fs::permissions(scratch / "m.onnx", fs::perms::owner_read);
  std::pair<uint64_t, uint64_t> last;
  saveModel(*loadModel(scratch / "in/m.onnx"), scratch / "m.onnx",
            {.progress = [&](uint64_t done, uint64_t total) { last = {done, total}; }});
  CHECK(fs::status(scratch / "m.onnx").permissions() == fs::perms::owner_read);
  CHECK(last.first == fs::file_size(scratch / "m.onnx") + fs::file_size(scratch / "m.onnx.data"));
  CHECK(last.first == last.second);
}

// The files are sparse, and dry runs leave the gigabytes unwritten.
TEST_CASE("offsets beyond 4 GiB are read, and inlining more than 2 GiB is refused", "[io]") {
  constexpr int64_t kHuge = int64_t{5} << 30;
  const Scratch scratch;
  onnx::ModelProto proto = weightsModel({"", pattern(2000, 1)});
  weight(proto, 0).set_dims(0, kHuge);
  point(weight(proto, 0), {{"location", "d"}});
  point(weight(proto, 1), {{"location", "d"}, {"offset", std::to_string(kHuge)}});
  writeProto(scratch / "in.onnx", proto);
  writeFile(scratch / "d", "");
  fs::resize_file(scratch / "d", kHuge);
  std::ofstream(scratch / "d", std::ios::app | std::ios::binary) << pattern(2000, 1);

  const auto model = loadModel(scratch / "in.onnx");
  CHECK(model->constants()[1]->constant()->bytes()->view() == pattern(2000, 1));
  CHECK(saveModel(*model, scratch / "out/m.onnx", {.dryRun = true}).totalBytes > kHuge);
  CHECK_FALSE(fs::exists(scratch / "out"));
  CHECK_THROWS_WITH(saveModel(*model, scratch / "m.onnx", {.externalData = ExternalData::Inline}),
                    ContainsSubstring("2 GiB"));
  CHECK_THROWS_WITH(serializeModel(*model), ContainsSubstring("2 GiB"));
}

TEST_CASE("weights leave the model once it would pass 2 GiB", "[io]") {
  const Scratch scratch;
  writeProto(scratch / "in.onnx", weightsModel({pattern(1 << 20, 1)}));
  const auto model = loadModel(scratch / "in.onnx");
  const TensorPtr mebibyte = model->constants()[0]->constant();
  for (int i = 1; i < 2047; ++i) model->addConstant(mebibyte);
  CHECK(saveModel(*model, scratch / "out.onnx", {.dryRun = true}).dataFile.empty());
  model->addConstant(mebibyte);
  saveModel(*model, scratch / "out.onnx");
  CHECK(readFile(scratch / "out.onnx.data") == pattern(1 << 20, 1));
  CHECK(entriesIn(scratch / "out.onnx", 2047).at("length") == "1048576");
}

}  // namespace
}  // namespace onnxopt::testing::io
