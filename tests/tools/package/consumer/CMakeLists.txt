# A project that uses the installed library. tools/package/check builds it.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(onnxopt CONFIG REQUIRED)
add_executable(consumer main.cc)
target_link_libraries(consumer PRIVATE onnxopt::onnxopt)
