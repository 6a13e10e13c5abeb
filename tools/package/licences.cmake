# Runs at install time, within bundle.cmake. Copies the licence of everything in the bundle to a
# folder per package below `third_party`.

# A conda environment records which package a file is from, and where that keeps its licence.
file(GLOB records ${environment}/conda-meta/*.json)

# Sets `package`, `licence`, `json` and `source` for the package that installed `file`, or clears
# `package`.
function(find_package_of file)
  set(package "")
  file(RELATIVE_PATH entry ${environment} ${file})
  foreach(record IN LISTS records)
    file(READ ${record} json)
    string(FIND "${json}" "\"${entry}\"" position)
    if(NOT position EQUAL -1)
      string(JSON package GET "${json}" name)
      string(JSON licence GET "${json}" license)
      string(JSON source GET "${json}" extracted_package_dir)
      break()
    endif()
  endforeach()
  return(PROPAGATE package licence json source)
endfunction()

function(copy_licence_of file)
  find_package_of(${file})
  if(NOT package)
    message(WARNING "${file} is from no conda package, so the bundle lacks its licence")
    return()
  endif()
  set(target ${third_party}/${package})
  file(WRITE ${target}/SPDX "${licence}\n")
  file(GLOB texts ${source}/info/licenses/*)
  string(REGEX MATCHALL "share/licenses/[^\"]+" installed "${json}")
  list(TRANSFORM installed PREPEND ${environment}/)
  list(APPEND texts ${installed})
  # GCC's libraries come with only their exception to the GPL. The linker has the GPL itself.
  if(licence MATCHES "GCC-exception")
    file(GLOB linker ${environment}/bin/*-conda-linux-gnu-ld.bfd)
    find_package_of(${linker})
    list(APPEND texts ${source}/info/licenses/COPYING3)
  endif()
  if(NOT texts)
    message(WARNING "${source} has been cleaned away, so the bundle lacks the licence of ${file}")
  endif()
  file(COPY ${texts} DESTINATION ${target})
endfunction()

foreach(file IN LISTS libraries headers)
  copy_licence_of(${file})
endforeach()

cmake_path(GET runtime PARENT_PATH folder)
file(COPY ${folder}/../LICENSE ${folder}/../ThirdPartyNotices.txt DESTINATION ${third_party}/onnxruntime)
file(WRITE ${third_party}/onnxruntime/SPDX "MIT\n")
