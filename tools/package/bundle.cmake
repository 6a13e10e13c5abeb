# Runs at install time. Copies the shared libraries that the executable needs, apart from the C
# library's, to lib/onnxopt, and points the installed executable there and nowhere else.
cmake_policy(VERSION 3.25...4.3)

find_program(PATCHELF patchelf REQUIRED)
set(root $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX})
set(bundle ${root}/lib/onnxopt)

# A conda environment records which package a file is from, and where that keeps its licence.
function(copy_licence library)
  cmake_path(GET library FILENAME name)
  cmake_path(GET library PARENT_PATH folder)
  file(GLOB records ${folder}/../conda-meta/*.json)
  foreach(record IN LISTS records)
    file(READ ${record} json)
    string(FIND "${json}" "\"lib/${name}\"" position)
    if(position EQUAL -1)
      continue()
    endif()
    string(JSON package GET "${json}" name)
    string(JSON licence GET "${json}" license)
    string(JSON source GET "${json}" extracted_package_dir)
    set(target ${root}/${doc_folder}/third-party/${package})
    file(WRITE ${target}/SPDX "${licence}\n")
    if(EXISTS ${source}/info/licenses)
      file(COPY ${source}/info/licenses/ DESTINATION ${target})
    endif()
  endforeach()
endfunction()

# ONNX Runtime and libzip are opened on first need, so the executable does not list them.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${executable} LIBRARIES ${opened_later}
     RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread)\\.so")

file(MAKE_DIRECTORY ${bundle})
foreach(library IN LISTS libraries opened_later)
  # A wheel cannot hold links, so each library is a plain file with the name that is asked for.
  cmake_path(GET library FILENAME name)
  file(COPY_FILE ${library} ${bundle}/${name})
  execute_process(COMMAND ${PATCHELF} --print-rpath ${library} OUTPUT_VARIABLE path)
  if(NOT path MATCHES "^\\$ORIGIN(/\\.)?[:\n]")
    execute_process(COMMAND ${PATCHELF} --force-rpath --set-rpath $ORIGIN ${bundle}/${name}
                    COMMAND_ERROR_IS_FATAL ANY)
  endif()
  copy_licence(${library})
endforeach()

# RPATH, unlike RUNPATH, comes before LD_LIBRARY_PATH, where another ONNX Runtime may well be.
file(RELATIVE_PATH way ${root}/${bin_folder} ${bundle})
execute_process(COMMAND ${PATCHELF} --force-rpath --set-rpath $ORIGIN/${way}
                        ${root}/${bin_folder}/onnxopt COMMAND_ERROR_IS_FATAL ANY)
