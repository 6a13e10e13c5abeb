find_package(Catch2 3 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
add_executable(onnxopt_tests ${sources})
target_link_libraries(onnxopt_tests PRIVATE onnxopt_passes ONNX::onnx protobuf::libprotobuf
                                            nlohmann_json::nlohmann_json Catch2::Catch2WithMain)
# Tests spend their time in the product, and compile much faster unoptimized.
target_compile_options(onnxopt_tests PRIVATE -O0)
if(TARGET onnxopt)
  add_dependencies(onnxopt_tests onnxopt)
endif()

# Preloaded into the executable to make its saving fail.
add_library(onnxopt_fault_shim MODULE io/fault_shim.cpp)
set_target_properties(onnxopt_fault_shim PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(onnxopt_fault_shim PRIVATE ${CMAKE_DL_LIBS} -fno-sanitize=all)
target_compile_options(onnxopt_fault_shim PRIVATE -fno-sanitize=all)
add_dependencies(onnxopt_tests onnxopt_fault_shim)

add_subdirectory(fuzz)

# Tests find testdata/ through the working directory, and the executable beside themselves.
include(Catch)
catch_discover_tests(onnxopt_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_MODE PRE_TEST)
