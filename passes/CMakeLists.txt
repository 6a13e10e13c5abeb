onnxopt_add_folders(onnxopt_core onnxopt_common ${CMAKE_CURRENT_SOURCE_DIR})

# ONNX Runtime is loaded on first need. Naming it here gives its headers and its folder in the run
# path, and --as-needed keeps it from being loaded at start-up.
target_link_libraries(onnxopt_passes_runtime PRIVATE onnxruntime::onnxruntime)
target_link_libraries(onnxopt_core PRIVATE onnxruntime::onnxruntime)


