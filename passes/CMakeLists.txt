add_subdirectory(eval)

onnxopt_add_layer(onnxopt_passes *.cpp rules/*.cpp early_exit/*.cpp padding/*.cpp prepack/*.cpp)
target_link_libraries(onnxopt_passes PUBLIC onnxopt_eval onnxopt_io onnxopt_shape
                      PRIVATE absl::strings Threads::Threads)
