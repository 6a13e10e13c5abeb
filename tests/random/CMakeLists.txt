file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(onnxopt_random ${sources} ../support/rule_file.cpp ../support/scratch.cpp)
target_link_libraries(onnxopt_random PRIVATE onnxopt_passes ONNX::onnx protobuf::libprotobuf)
target_compile_options(onnxopt_random PRIVATE -O0)

add_test(
  NAME "random graphs keep their results"
  COMMAND onnxopt_random 0 1000
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
