cmake_minimum_required(VERSION 3.25)
project(
  onnxopt
  VERSION 0.3.0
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
# Most of a file's compile time goes to the same templates, so each folder is compiled as one unit.
# Names in anonymous namespaces must therefore differ within a folder.
option(CMAKE_UNITY_BUILD "Compile each folder as one unit" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
# With absolute paths in the units, no two checkouts could share a compiler cache.
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)

add_compile_options(-Wall -Wextra -Wpedantic $<$<BOOL:${ONNXOPT_WERROR}>:-Werror>)
# GCC takes the unused slots of every absl::InlinedVector for uninitialized reads.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
# A unity build includes each source, so GCC warns of their private types as it would in a header.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
add_link_options(LINKER:--as-needed)
if(ONNXOPT_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  # With these checks GCC cannot compare a function's address with null at compile time, as Abseil
  # does. AddressSanitizer still reports a null pointer that is followed.
  add_compile_options(
    "$<$<CXX_COMPILER_ID:GNU>:-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute>")
  # Abseil lays its containers out differently under a sanitizer, and its libraries have none.
  add_compile_definitions(NDEBUG_SANITIZER)
  # At -Og, GCC fails to inline what xxHash forces it to.
  add_compile_definitions(XXH_NO_INLINE_HINTS=1)
  add_link_options(-fsanitize=address,undefined)
endif()

# Makes each folder below `root` that has sources a target: passes/fold becomes onnxopt_passes_fold.
# They compile with the requirements of `settings`, and their objects go into `owner`.
# Any further arguments are sources to leave out.
function(onnxopt_add_folders owner settings root)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${root}/*.cpp)
  list(REMOVE_ITEM sources ${ARGN})
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER onnxopt_${folder} target)
    if(NOT TARGET ${target})
      add_library(${target} OBJECT)
      target_link_libraries(${target} PRIVATE ${settings})
      target_sources(${owner} PRIVATE $<TARGET_OBJECTS:${target}>)
    endif()
    target_sources(${target} PRIVATE ${PROJECT_SOURCE_DIR}/${source})
  endforeach()
endfunction()

add_library(onnxopt_common INTERFACE)
target_include_directories(onnxopt_common INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_link_libraries(
  onnxopt_common INTERFACE absl::flat_hash_map absl::flat_hash_set absl::inlined_vector absl::strings
                           fmt::fmt ONNX::onnx protobuf::libprotobuf Threads::Threads ${CMAKE_DL_LIBS})

# Everything but the command line.
add_library(onnxopt_core STATIC)
target_link_libraries(onnxopt_core PUBLIC onnxopt_common)

add_subdirectory(ir)
add_subdirectory(passes)
add_subdirectory(tools)
if(ONNXOPT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tools/bench)
  add_subdirectory(tools/reference)
endif()
