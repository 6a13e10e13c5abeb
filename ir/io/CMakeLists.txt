# libzip is loaded on first need, so only its header and its folder in the run path are wanted. Its
# own package file would ask for the headers of zlib and OpenSSL as well.
find_path(LIBZIP_INCLUDE_DIR zip.h REQUIRED)
find_library(LIBZIP_LIBRARY zip REQUIRED)

onnxopt_add_layer(onnxopt_io *.cpp)
target_include_directories(onnxopt_io SYSTEM PRIVATE ${LIBZIP_INCLUDE_DIR})
target_link_libraries(
  onnxopt_io
  PUBLIC onnxopt_ir
  PRIVATE ONNX::onnx protobuf::libprotobuf absl::strings ${LIBZIP_LIBRARY} ${CMAKE_DL_LIBS})

# Each opens the field names of its own message.
set_source_files_properties(attribute_decoder.cpp tensor_decoder.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
