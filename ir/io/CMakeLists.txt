onnxopt_add_layer(onnxopt_io *.cpp)
target_link_libraries(onnxopt_io PUBLIC onnxopt_ir PRIVATE ONNX::onnx protobuf::libprotobuf
                                                           absl::strings)
