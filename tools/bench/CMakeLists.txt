add_executable(bench_stopwatch compare/stopwatch.cpp)

add_executable(bench_protobuf compare/protobuf_floor.cpp)
target_link_libraries(bench_protobuf PRIVATE ONNX::onnx protobuf::libprotobuf)
