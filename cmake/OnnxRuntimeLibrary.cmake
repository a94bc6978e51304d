# Lets the shared library stand in for ONNX Runtime's.

# A program that was linked against that asks for the symbol version of its release, such as
# VERS_1.30.0. The loader is content if a version of that name exists, even an empty one, and then
# takes the symbol that has none.
set(versions "")
foreach(minor RANGE 1 60)
  foreach(patch RANGE 0 7)
    string(APPEND versions "VERS_1.${minor}.${patch} {};\n")
  endforeach()
endforeach()
set(script ${CMAKE_CURRENT_BINARY_DIR}/onnxruntime_versions.map)
file(CONFIGURE OUTPUT ${script} CONTENT "${versions}")
target_link_options(tenon PRIVATE LINKER:--version-script=${script})
set_property(TARGET tenon APPEND PROPERTY LINK_DEPENDS ${script})

if(SKBUILD)
  # A wheel cannot hold a link. It gets a filter: a library that leaves its symbols to another.
  file(CONFIGURE OUTPUT empty.cpp CONTENT "")
  add_library(tenon_filter SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
  target_link_options(tenon_filter PRIVATE LINKER:--filter=libtenon.so LINKER:--version-script=${script})
  set_target_properties(tenon_filter PROPERTIES OUTPUT_NAME onnxruntime SUFFIX .so.1 INSTALL_RPATH $ORIGIN)
  install(TARGETS tenon_filter)
else()
  # In a folder of their own, so that they neither overwrite nor hide an installed ONNX Runtime.
  set(links ${PROJECT_BINARY_DIR}/tenon)
  file(MAKE_DIRECTORY ${links})
  foreach(name libonnxruntime.so libonnxruntime.so.1)
    file(CREATE_LINK ../libtenon.so ${links}/${name} SYMBOLIC)
    install(FILES ${links}/${name} DESTINATION ${CMAKE_INSTALL_LIBDIR}/tenon)
  endforeach()
endif()
