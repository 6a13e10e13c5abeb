add_executable(onnxopt_reference)
target_link_libraries(onnxopt_reference PRIVATE onnxopt_commands)
onnxopt_add_folders(onnxopt_reference onnxopt_cli ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(onnxopt_tools_reference PRIVATE -O1)

add_test(
  NAME "the reference pages are current"
  COMMAND onnxopt_reference --check
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
