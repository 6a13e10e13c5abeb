# What `cmake --install` installs, in three components:
#   Runtime      the executable, its man page and its completion script
#   Development  the static libraries, one header and the CMake config
#   Bundle       only on request: the shared libraries that make Runtime self-contained

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set_target_properties(onnxopt PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS onnxopt COMPONENT Runtime)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT Runtime)

# Installs what the executable prints for `flag`.
function(onnxopt_install_printed flag folder name)
  set(file ${CMAKE_CURRENT_BINARY_DIR}/${name})
  install(CODE "execute_process(COMMAND [[$<TARGET_FILE:onnxopt>]] ${flag} OUTPUT_FILE [[${file}]]
                                COMMAND_ERROR_IS_FATAL ANY)" COMPONENT Runtime)
  install(FILES ${file} DESTINATION ${folder} COMPONENT Runtime)
endfunction()
onnxopt_install_printed(--man-page ${CMAKE_INSTALL_MANDIR}/man1 onnxopt.1)
onnxopt_install_printed(--bash-completion ${CMAKE_INSTALL_DATADIR}/bash-completion/completions onnxopt)

add_library(onnxopt_api INTERFACE)
add_library(onnxopt::onnxopt ALIAS onnxopt_api)
set_target_properties(onnxopt_api PROPERTIES EXPORT_NAME onnxopt)
target_compile_features(onnxopt_api INTERFACE cxx_std_20)
target_link_libraries(onnxopt_api INTERFACE $<LINK_ONLY:onnxopt_commands>)
configure_file(${PROJECT_SOURCE_DIR}/tools/onnxopt/library/onnxopt.h include/onnxopt/onnxopt.h
               COPYONLY)
target_include_directories(onnxopt_api INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/include>
                                                 $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/onnxopt)
install(TARGETS onnxopt_api onnxopt_commands onnxopt_cli onnxopt_core onnxopt_common
        EXPORT onnxoptTargets COMPONENT Development)
install(EXPORT onnxoptTargets NAMESPACE onnxopt:: DESTINATION ${config_folder} COMPONENT Development)
install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/include/ TYPE INCLUDE COMPONENT Development)
write_basic_package_version_file(onnxoptConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES onnxoptConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/onnxoptConfigVersion.cmake
        DESTINATION ${config_folder} COMPONENT Development)

find_package(Python REQUIRED COMPONENTS Interpreter)
# A header of each library that is compiled into the executable, by which to find its licence.
set(headers ${XXHASH_INCLUDE_DIR}/xxhash.h ${EIGEN_INCLUDE_DIR}/Eigen/Core)
foreach(header CLI/CLI.hpp nlohmann/json.hpp toml++/toml.h)
  find_file(path ${header} NO_CACHE)
  list(APPEND headers ${path})
  unset(path)
endforeach()
install(CODE "set(executable [[$<TARGET_FILE:onnxopt>]])
              set(runtime [[${ONNXRUNTIME_LIBRARY}]])
              set(libzip [[${LIBZIP_LIBRARY}]])
              set(headers [[${headers}]])
              set(python [[${Python_EXECUTABLE}]])
              set(bin_folder [[${CMAKE_INSTALL_BINDIR}]])
              set(doc_folder [[${CMAKE_INSTALL_DOCDIR}]])
              include([[${CMAKE_CURRENT_SOURCE_DIR}/bundle.cmake]])"
        COMPONENT Bundle EXCLUDE_FROM_ALL)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME onnxopt-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  # Bundle edits the executable that Runtime installs, so the order matters.
  set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} onnxopt Runtime /
                                   ${PROJECT_BINARY_DIR} onnxopt Bundle /)
  include(CPack)
endif()
