onnxopt_add_layer(onnxopt_shape *.cpp)
target_link_libraries(onnxopt_shape PUBLIC onnxopt_ir PRIVATE ONNX::onnx protobuf::libprotobuf)
