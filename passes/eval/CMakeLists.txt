onnxopt_add_layer(onnxopt_eval *.cpp)
# ONNX Runtime is loaded on first need. Naming it here gives its headers and its folder in the run
# path, and --as-needed keeps it from being loaded at start-up.
target_link_libraries(
  onnxopt_eval
  PUBLIC onnxopt_io onnxopt_shape
  PRIVATE onnxruntime::onnxruntime ONNX::onnx protobuf::libprotobuf Threads::Threads
          ${CMAKE_DL_LIBS})

# In a batch, GCC would take their private types for a header's.
set_source_files_properties(evaluator.cpp runtime.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
