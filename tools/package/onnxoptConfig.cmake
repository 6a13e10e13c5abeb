include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(absl CONFIG)
find_dependency(Protobuf CONFIG)
find_dependency(ONNX CONFIG)
find_dependency(fmt CONFIG)

include(${CMAKE_CURRENT_LIST_DIR}/onnxoptTargets.cmake)
