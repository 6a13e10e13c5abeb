#include <catch2/generators/catch_generators.hpp>

#include "tests/support/io_fixtures.h"

namespace onnxopt::testing::io {
namespace {

/// Two exports whose weights lie at different offsets.
struct Exports {
  Exports() {
    writeExternalModel(scratch / "first/m.onnx", "m.onnx.data", first);
    writeExternalModel(scratch / "second/m.onnx", "m.onnx.data", second);
    fs::create_directory(scratch / "out");
  }

  void save(const std::string& from, const std::string& to,
            ExternalData mode = ExternalData::Auto) const {
    saveModel(*loadModel(scratch / from), scratch / to, {.externalData = mode});
  }

  Scratch scratch;
  std::vector<std::string> first{pattern(3001, 1), pattern(9000, 2)};
  std::vector<std::string> second{pattern(7000, 3), pattern(6000, 4)};
};

TEST_CASE_METHOD(Exports, "exporting again leaves the output beside the input alone", "[io]") {
  save("first/m.onnx", "first/fast.onnx");
  writeExternalModel(scratch / "first/m.onnx", "m.onnx.data", second);
  CHECK(weightsIn(scratch / "first/fast.onnx") == first);
}

TEST_CASE_METHOD(Exports, "a data file that another model reads is not replaced", "[io]") {
  save("first/m.onnx", "out/a.onnx");
  save("out/a.onnx", "out/B.ONNX", ExternalData::Share);
  for (int run = 0; run < 2; ++run) save("second/m.onnx", "out/a.onnx");
  CHECK(listing(scratch / "out") == "B.ONNX a.onnx a.onnx.1.data a.onnx.data");
  CHECK(weightsIn(scratch / "out/B.ONNX") == first);
  CHECK(weightsIn(scratch / "out/a.onnx") == second);
}

TEST_CASE_METHOD(Exports, "a data file whose model was moved away is not replaced", "[io]") {
  save("first/m.onnx", "out/a.onnx");
  fs::rename(scratch / "out/a.onnx", scratch / "out/a.bak");
  save("second/m.onnx", "out/a.onnx");
  CHECK(weightsIn(scratch / "out/a.bak") == first);
  CHECK(weightsIn(scratch / "out/a.onnx") == second);
}

TEST_CASE_METHOD(Exports, "an older output's data goes with it, despite a link to it", "[io]") {
  save("first/m.onnx", "out/a.onnx");
  fs::create_symlink("a.onnx", scratch / "out/latest.onnx");
  save("second/m.onnx", "out/a.onnx");
  CHECK(listing(scratch / "out") == "a.onnx a.onnx.data latest.onnx");
  save("first/m.onnx", "out/a.onnx", ExternalData::Inline);
  CHECK(listing(scratch / "out") == "a.onnx latest.onnx");
}

TEST_CASE_METHOD(Exports, "a model in place keeps its own data file, and no other's", "[io]") {
  fs::copy_file(scratch / "first/m.onnx", scratch / "first/copy.onnx");
  save("first/m.onnx", "first/m.onnx");
  save("first/copy.onnx", "first/copy.onnx");
  CHECK(listing(scratch / "first") == "copy.onnx copy.onnx.data m.onnx m.onnx.data");
}

TEST_CASE_METHOD(Exports, "no data file takes the name that another model misses", "[io]") {
  fs::remove(scratch / "first/m.onnx.data");
  save("first/m.onnx", "out/bare.onnx");
  save("second/m.onnx", "out/m.onnx");
  CHECK(listing(scratch / "out") == "bare.onnx m.onnx m.onnx.1.data");
}

TEST_CASE_METHOD(Exports, "a model without weights is refused beside an output's data", "[io]") {
  save("first/m.onnx", "out/m.onnx");
  const auto before = snapshot(scratch / "out");
  fs::remove(scratch / "first/m.onnx.data");
  const std::string output = GENERATE("out/m.onnx", "out/other.onnx", "out/text.onnxtxt");
  CHECK_THROWS_WITH(save("first/m.onnx", output), ContainsSubstring("older output"));
  CHECK(snapshot(scratch / "out") == before);
}

TEST_CASE_METHOD(Exports, "missing data of any name is not taken from another model", "[io]") {
  writeExternalModel(scratch / "first/m.onnx", "weights", first);
  fs::rename(scratch / "first/weights", scratch / "out/weights");
  save("first/m.onnx", "out/m.onnx");
  CHECK(weightsIn(scratch / "out/m.onnx") == first);
  writeExternalModel(scratch / "out/other.onnx", "weights", second);
  CHECK_THROWS_WITH(save("first/m.onnx", "out/new.onnx"), ContainsSubstring("another model"));
}

TEST_CASE_METHOD(Exports, "the shared store of a Hugging Face cache is read", "[io]") {
  const fs::path repository = scratch / "hub/models--a--b";
  const fs::path marker = scratch / "hub/blobs/.huggingface-shared-blobs";
  writeFile(marker, "1\n");
  fs::create_directories(repository / "snapshots/main/onnx");
  fs::create_directories(repository / "blobs");
  const auto store = [&](const std::string& name, const std::string& hash, bool isShared) {
    const fs::path shared = "../../blobs" / fs::path(hash.substr(0, 2)) / hash;
    fs::create_directories(scratch / "hub/blobs" / hash.substr(0, 2));
    fs::create_symlink("../../../blobs/" + hash, repository / "snapshots/main/onnx" / name);
    if (isShared) fs::create_symlink(shared, repository / "blobs" / hash);
    fs::copy_file(scratch / "first" / name,
                  repository / "blobs" / (isShared ? shared : fs::path(hash)));
  };
  store("m.onnx", std::string(64, 'a'), GENERATE(false, true));
  store("m.onnx.data", std::string(64, 'b'), true);
  const std::string model = "hub/models--a--b/snapshots/main/onnx/m.onnx";
  save(model, "out/m.onnx");
  CHECK(weightsIn(scratch / "out/m.onnx") == first);

  SECTION("but not a folder that only looks like it") { fs::remove(marker); }
  SECTION("but not a link from the repository to elsewhere") {
    fs::remove(repository / "blobs" / std::string(64, 'b'));
    fs::create_symlink(scratch / "second/m.onnx.data", repository / "blobs" / std::string(64, 'b'));
  }
  CHECK_THROWS_WITH(save(model, "out/m.onnx"), ContainsSubstring("leads outside"));
}

}  // namespace
}  // namespace onnxopt::testing::io
