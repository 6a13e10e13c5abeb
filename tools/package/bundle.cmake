# Runs at install time. Copies the shared libraries that the executable needs, apart from the C
# library's, to lib/onnxopt, and points the installed executable there and nowhere else.
cmake_policy(VERSION 3.25...4.3)

find_program(PATCHELF patchelf REQUIRED)
set(root $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX})
set(bundle ${root}/lib/onnxopt)

# ONNX Runtime is opened on first need, so the executable does not list it. It needs no library that
# the executable lacks, and a search would find the system's.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${executable}
     RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread)\\.so")

file(MAKE_DIRECTORY ${bundle})
foreach(library IN LISTS libraries runtime)
  # A wheel cannot hold links, so each library is a plain file with the name that is asked for.
  cmake_path(GET library FILENAME name)
  file(COPY_FILE ${library} ${bundle}/${name})
  execute_process(COMMAND ${PATCHELF} --print-rpath ${library} OUTPUT_VARIABLE path)
  if(NOT path MATCHES "^\\$ORIGIN(/\\.)?[:\n]")
    execute_process(COMMAND ${PATCHELF} --force-rpath --set-rpath $ORIGIN ${bundle}/${name}
                    COMMAND_ERROR_IS_FATAL ANY)
  endif()
endforeach()

# RPATH, unlike RUNPATH, comes before LD_LIBRARY_PATH, where another ONNX Runtime may well be.
file(RELATIVE_PATH way ${root}/${bin_folder} ${bundle})
execute_process(COMMAND ${PATCHELF} --force-rpath --set-rpath $ORIGIN/${way}
                        ${root}/${bin_folder}/onnxopt COMMAND_ERROR_IS_FATAL ANY)

file(GLOB bundled ${bundle}/*)
execute_process(COMMAND ${python} ${CMAKE_CURRENT_LIST_DIR}/drop_runtime_versions.py
                        ${root}/${bin_folder}/onnxopt ${bundled} COMMAND_ERROR_IS_FATAL ANY)

set(third_party ${root}/${doc_folder}/third-party)
cmake_path(GET libzip PARENT_PATH environment)
cmake_path(GET environment PARENT_PATH environment)
include(${CMAKE_CURRENT_LIST_DIR}/licences.cmake)
