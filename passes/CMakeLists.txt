onnxopt_add_folders(onnxopt_core onnxopt_common ${CMAKE_CURRENT_SOURCE_DIR})

find_path(EIGEN_INCLUDE_DIR Eigen/Cholesky PATH_SUFFIXES eigen3 REQUIRED)
target_include_directories(onnxopt_passes_precision_blocks SYSTEM PRIVATE ${EIGEN_INCLUDE_DIR})

# ONNX Runtime is loaded on first need, so only its headers and its folder in the run path are
# wanted. The library is that of the onnxruntime wheel, whose release is pinned in environment.yml.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime/core/session
          onnxruntime REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)
# Under pip, that Python is the one being installed into, and the wheel is in the build environment.
cmake_path(CONVERT "$ENV{CMAKE_PREFIX_PATH}" TO_CMAKE_PATH_LIST patterns)
list(TRANSFORM patterns APPEND /lib/python3*/site-packages)
file(GLOB site_packages ${patterns})
find_file(ONNXRUNTIME_LIBRARY libonnxruntime.so.1.32.0 HINTS ${Python_SITEARCH} ${site_packages}
          PATH_SUFFIXES onnxruntime/capi REQUIRED)
cmake_path(GET ONNXRUNTIME_LIBRARY FILENAME name)
cmake_path(GET ONNXRUNTIME_LIBRARY PARENT_PATH folder)
target_include_directories(onnxopt_passes_runtime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_compile_definitions(onnxopt_passes_runtime PRIVATE ONNXRUNTIME_LIBRARY_NAME="${name}")
target_link_options(onnxopt_core INTERFACE LINKER:-rpath,${folder})
