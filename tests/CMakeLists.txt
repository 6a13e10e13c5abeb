find_package(Catch2 3 CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
add_executable(onnxopt_tests ${sources})
target_link_libraries(onnxopt_tests PRIVATE onnxopt_passes ONNX::onnx protobuf::libprotobuf
                                            Catch2::Catch2WithMain)
# Tests spend their time in the product, and compile much faster unoptimized.
target_compile_options(onnxopt_tests PRIVATE -O0)
if(TARGET onnxopt)
  add_dependencies(onnxopt_tests onnxopt)
endif()

# Tests find testdata/ through the working directory, and the executable beside themselves.
include(Catch)
catch_discover_tests(onnxopt_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_MODE PRE_TEST)
