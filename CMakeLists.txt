cmake_minimum_required(VERSION 3.25)
project(
  onnxopt
  VERSION 0.1.0
  DESCRIPTION "An offline ONNX graph optimizer"
  LANGUAGES CXX)

option(ONNXOPT_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(ONNXOPT_WERROR "Treat compiler warnings as errors" OFF)
option(ONNXOPT_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# Most of a file's compile time goes to the same templates, so files are compiled in batches. Names
# in anonymous namespaces must therefore differ within a target.
option(CMAKE_UNITY_BUILD "Compile several source files at a time" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 10)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(onnxruntime CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)

add_compile_options(-Wall -Wextra -Wpedantic $<$<BOOL:${ONNXOPT_WERROR}>:-Werror>)
# GCC takes the unused slots of every absl::InlinedVector for uninitialized reads.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
add_link_options(LINKER:--as-needed)
if(ONNXOPT_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  # With these checks GCC cannot compare a function's address with null at compile time, as Abseil
  # does. AddressSanitizer still reports a null pointer that is followed.
  add_compile_options(
    "$<$<CXX_COMPILER_ID:GNU>:-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute>")
  # Abseil lays its containers out differently under a sanitizer, and its libraries have none.
  add_compile_definitions(NDEBUG_SANITIZER)
  add_link_options(-fsanitize=address,undefined)
endif()

# One layer of the architecture: a static library of the sources that match the given patterns.
function(onnxopt_add_layer name)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
endfunction()

add_subdirectory(ir)
add_subdirectory(passes)
add_subdirectory(tools)
if(ONNXOPT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tests/random)
  add_subdirectory(tools/bench)
endif()
