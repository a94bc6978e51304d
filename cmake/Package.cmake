# Installs the libraries, with the files by which CMake and pkg-config find them. None of those
# names the prefix, so the installed tree may be moved.

include(CMakePackageConfigHelpers)

install(TARGETS tenon tenon_static EXPORT tenon INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tenon TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tenon)
install(EXPORT tenon NAMESPACE tenon:: FILE tenon-targets.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(tenon-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/tenon-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/tenon-config-version.cmake
        DESTINATION ${cmake_folder})

function(tenon_install_pkg_config name)
  list(JOIN ARGN " " link_flags)
  file(RELATIVE_PATH library_to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/tenon.pc.in ${name}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

# -ltenon takes the shared library wherever both are, so the static one has a module of its own.
list(TRANSFORM CMAKE_DL_LIBS PREPEND -l OUTPUT_VARIABLE dl_flags)
tenon_install_pkg_config(tenon "-L\${libdir}" -ltenon)
tenon_install_pkg_config(tenon-static "\${libdir}/libtenon.a" ${string_libraries} -pthread ${dl_flags})
