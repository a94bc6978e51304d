# RE2 and utf8proc serve only a few operators on text. A build without one refuses those at load.

if(TENON_STRING_LIBRARIES)
  find_package(PkgConfig QUIET)
endif()

# Only `source` sees the library's headers, and the macro TENON_HAS_<name>.
function(tenon_use_string_library target source name module debian_package)
  if(NOT TENON_STRING_LIBRARIES)
    return()
  endif()
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(TENON_${name} QUIET ${module})
  endif()
  if(NOT TENON_${name}_FOUND)
    message(NOTICE "pkg-config does not find ${module}, so the operators that need ${source} are left out. "
                   "To have them: apt-get install pkg-config ${debian_package}")
    return()
  endif()
  set_property(SOURCE ${source} APPEND PROPERTY COMPILE_DEFINITIONS TENON_HAS_${name})
  set_property(SOURCE ${source} APPEND PROPERTY INCLUDE_DIRECTORIES ${TENON_${name}_INCLUDE_DIRS})
  target_link_libraries(${target} PUBLIC ${TENON_${name}_LINK_LIBRARIES})
  # Whoever links the static library needs it too.
  set_property(TARGET ${target} APPEND PROPERTY TENON_STRING_LIBRARIES ${TENON_${name}_LINK_LIBRARIES})
endfunction()
