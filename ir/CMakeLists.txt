onnxopt_add_layer(onnxopt_ir *.cpp)
target_link_libraries(onnxopt_ir PUBLIC absl::flat_hash_map absl::flat_hash_set
                                        absl::inlined_vector fmt::fmt)

add_subdirectory(io)
add_subdirectory(shape)
