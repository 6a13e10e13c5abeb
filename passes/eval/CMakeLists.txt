onnxopt_add_layer(onnxopt_eval *.cpp)
target_link_libraries(onnxopt_eval PUBLIC onnxopt_io onnxopt_shape)
