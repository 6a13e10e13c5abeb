option(ONNXOPT_FUZZ "Link the fuzzers, which needs clang; see tests/fuzz/run" OFF)

# Each fuzzer defines the same entry point.
set(CMAKE_UNITY_BUILD OFF)
set(readers model external_data npy npz)
if(ONNXOPT_FUZZ)
  foreach(reader IN LISTS readers)
    add_executable(${reader}_fuzzer ${reader}_fuzzer.cpp fuzzer.cpp ../support/scratch.cpp)
    target_link_libraries(${reader}_fuzzer PRIVATE onnxopt_core -fsanitize=fuzzer)
  endforeach()
else()
  # Compiling them with the tests keeps them up to date.
  list(TRANSFORM readers APPEND _fuzzer.cpp)
  add_library(onnxopt_fuzzers OBJECT ${readers} fuzzer.cpp)
  target_link_libraries(onnxopt_fuzzers PRIVATE onnxopt_core)
endif()
