find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)

add_library(onnxopt_cli INTERFACE)
target_link_libraries(onnxopt_cli INTERFACE onnxopt_common CLI11::CLI11 nlohmann_json::nlohmann_json
                                            tomlplusplus::tomlplusplus)

# All but main(), so that the C++ interface and the reference pages share the table of flags.
add_library(onnxopt_commands STATIC)
target_link_libraries(onnxopt_commands PUBLIC onnxopt_core onnxopt_cli)
onnxopt_add_folders(onnxopt_commands onnxopt_cli ${CMAKE_CURRENT_SOURCE_DIR}/onnxopt
                    tools/onnxopt/main.cpp)

add_executable(onnxopt onnxopt/main.cpp)
target_link_libraries(onnxopt PRIVATE onnxopt_commands)

set_source_files_properties(onnxopt/version.cpp PROPERTIES COMPILE_DEFINITIONS
                                                           ONNXOPT_VERSION="${PROJECT_VERSION}")
# These run for microseconds and take long to optimize. -O0 would go too far: the linker may give
# their copies of standard templates to the library.
foreach(folder flags output)
  target_compile_options(onnxopt_tools_onnxopt_${folder} PRIVATE -O1)
endforeach()

add_subdirectory(package)
