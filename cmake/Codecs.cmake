# The libraries of compressed formats are loaded at run time, so the build needs only their headers.
# A build without those refuses the format.

# Only `source` sees the headers, and the macro TENON_HAS_<name>.
function(tenon_use_codec source name debian_package first_header)
  if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
    return()
  endif()
  file(GLOB folders /usr/include/openjpeg-2.* /usr/include/${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu)
  find_path(TENON_${name}_INCLUDE_DIR ${first_header} PATHS /usr/include ${folders} NO_CMAKE_FIND_ROOT_PATH)
  if(NOT TENON_${name}_INCLUDE_DIR)
    message(NOTICE "${first_header} is not installed, so ${source} is left out. To have it: apt-get install ${debian_package}")
    return()
  endif()
  # In a cross build the host's C library lies beside them, and must stay out of sight.
  set(copies ${PROJECT_BINARY_DIR}/codec_headers)
  foreach(header ${first_header} ${ARGN})
    if(EXISTS ${TENON_${name}_INCLUDE_DIR}/${header})
      configure_file(${TENON_${name}_INCLUDE_DIR}/${header} ${copies}/${header} COPYONLY)
    endif()
  endforeach()
  set_property(SOURCE ${source} APPEND PROPERTY COMPILE_DEFINITIONS TENON_HAS_${name})
  set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS -isystem${copies})
endfunction()
