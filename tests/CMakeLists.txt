find_package(Catch2 3 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

# Tests spend their time in the product, and compile much faster unoptimized.
add_library(onnxopt_testing INTERFACE)
target_compile_options(onnxopt_testing INTERFACE -O0)
target_link_libraries(onnxopt_testing INTERFACE onnxopt_common nlohmann_json::nlohmann_json Catch2::Catch2)

add_library(onnxopt_support STATIC)
target_link_libraries(onnxopt_support PUBLIC onnxopt_core onnxopt_testing)
onnxopt_add_folders(onnxopt_support onnxopt_testing ${CMAKE_CURRENT_SOURCE_DIR}/support)

# Each folder of tests is a unit, as in the source.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(onnxopt_tests ${sources})
set_target_properties(onnxopt_tests PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  file(RELATIVE_PATH path ${CMAKE_CURRENT_SOURCE_DIR} ${source})
  cmake_path(GET path PARENT_PATH folder)
  string(MAKE_C_IDENTIFIER ${folder} group)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
target_link_libraries(onnxopt_tests PRIVATE onnxopt_support Catch2::Catch2WithMain)
# Only for linking: its headers would change how every test is compiled.
target_link_libraries(onnxopt_tests PRIVATE $<LINK_ONLY:onnxopt_commands>)
add_dependencies(onnxopt_tests onnxopt)

# Preloaded into the executable to make its saving fail.
add_library(onnxopt_fault_shim MODULE ir/io/fault_shim.cpp)
set_target_properties(onnxopt_fault_shim PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(onnxopt_fault_shim PRIVATE ${CMAKE_DL_LIBS} -fno-sanitize=all)
target_compile_options(onnxopt_fault_shim PRIVATE -fno-sanitize=all)
add_dependencies(onnxopt_tests onnxopt_fault_shim)

add_executable(onnxopt_random)
target_link_libraries(onnxopt_random PRIVATE onnxopt_support)
onnxopt_add_folders(onnxopt_random onnxopt_testing ${CMAKE_CURRENT_SOURCE_DIR}/random)

add_subdirectory(fuzz)

# Tests find testdata/ through the working directory, and the executable beside themselves.
include(Catch)
catch_discover_tests(onnxopt_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_MODE PRE_TEST)
# In parts, so that no core waits for the one long test.
foreach(first RANGE 0 900 100)
  add_test(
    NAME "random graphs keep their results, from seed ${first}"
    COMMAND onnxopt_random ${first} 100
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

find_package(Python REQUIRED COMPONENTS Interpreter)
add_test(
  NAME "the Python module"
  COMMAND ${Python_EXECUTABLE} -B -m unittest discover --start-directory tests/tools/python
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(
  "the Python module"
  PROPERTIES ENVIRONMENT
             "PYTHONPATH=${PROJECT_SOURCE_DIR}/tools/python;ONNXOPT_EXECUTABLE=$<TARGET_FILE:onnxopt>;ORT_DISABLE_TELEMETRY=1")
