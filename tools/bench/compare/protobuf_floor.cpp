// Parses a model and serializes it again: the least that a tool built on ModelProto has to do.

#include <google/protobuf/arena.h>
#include <onnx/onnx_pb.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string_view>

int main(int argc, char** argv) {
  const std::string_view allocation = argc == 4 ? argv[1] : "";
  if (allocation != "heap" && allocation != "arena") {
    std::fputs("Usage: bench_protobuf heap|arena IN.onnx OUT.onnx\n", stderr);
    return 2;
  }
  google::protobuf::Arena arena;
  auto* model =
      google::protobuf::Arena::Create<onnx::ModelProto>(allocation == "arena" ? &arena : nullptr);

  std::ifstream input(argv[2], std::ios::binary);
  if (!input || !model->ParseFromIstream(&input)) {
    std::fprintf(stderr, "%s: cannot read a model\n", argv[2]);
    std::_Exit(1);
  }
  std::ofstream output(argv[3], std::ios::binary);
  if (!model->SerializeToOstream(&output) || !output.flush()) {
    std::fprintf(stderr, "%s: cannot write\n", argv[3]);
    std::_Exit(1);
  }
  std::_Exit(0);  // Freeing the model is no part of the floor.
}
