find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)

add_library(onnxopt_cli INTERFACE)
target_link_libraries(onnxopt_cli INTERFACE onnxopt_common CLI11::CLI11 nlohmann_json::nlohmann_json
                                            tomlplusplus::tomlplusplus)

add_executable(onnxopt)
target_link_libraries(onnxopt PRIVATE onnxopt_core onnxopt_cli)
onnxopt_add_folders(onnxopt onnxopt_cli ${CMAKE_CURRENT_SOURCE_DIR}/onnxopt)

set_source_files_properties(onnxopt/version.cpp PROPERTIES COMPILE_DEFINITIONS
                                                           ONNXOPT_VERSION="${PROJECT_VERSION}")
# These run for microseconds and take long to optimize. -O0 would go too far: the linker may give
# their copies of standard templates to the library.
foreach(folder flags output)
  target_compile_options(onnxopt_tools_onnxopt_${folder} PRIVATE -O1)
endforeach()

add_subdirectory(package)
