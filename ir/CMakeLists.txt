onnxopt_add_folders(onnxopt_core onnxopt_common ${CMAKE_CURRENT_SOURCE_DIR})

# At -O2 alone, GCC vectorizes no loop of unknown length, such as those that round weights.
target_compile_options(onnxopt_ir_tensor PRIVATE -ftree-vectorize)

# libzip's own package file would ask for the headers of zlib and OpenSSL as well.
find_path(LIBZIP_INCLUDE_DIR zip.h REQUIRED)
find_library(LIBZIP_LIBRARY zip REQUIRED)
target_include_directories(onnxopt_ir_io_samples SYSTEM PRIVATE ${LIBZIP_INCLUDE_DIR})
target_link_libraries(onnxopt_core PRIVATE ${LIBZIP_LIBRARY})

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(onnxopt_ir_io SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})

# These files have a using-directive for the field names of one protobuf message, and the names clash.
set_source_files_properties(io/proto/attribute_decoder.cpp io/proto/tensor_decoder.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
