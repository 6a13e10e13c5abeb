onnxopt_add_folders(onnxopt_core onnxopt_common ${CMAKE_CURRENT_SOURCE_DIR})

# ONNX Runtime is loaded on first need. Naming it here gives its headers and its folder in the run
# path, and --as-needed keeps it from being loaded at start-up.
target_link_libraries(onnxopt_passes_eval PRIVATE onnxruntime::onnxruntime)
target_link_libraries(onnxopt_core PRIVATE onnxruntime::onnxruntime)

# A unity build includes each source, so GCC warns of their private types as it would in a header.
target_compile_options(onnxopt_passes_eval PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
