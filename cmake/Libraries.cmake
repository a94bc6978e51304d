# The shared and the static library. Both are made of tenon_objects, so nothing is compiled twice.

add_library(tenon SHARED)
add_library(tenon::tenon ALIAS tenon)
target_link_libraries(tenon PRIVATE tenon_objects)

add_library(tenon_static STATIC $<TARGET_OBJECTS:tenon_objects> $<TARGET_OBJECTS:tenon_cold_objects>)
add_library(tenon::static ALIAS tenon_static)
set_target_properties(tenon_static PROPERTIES OUTPUT_NAME tenon EXPORT_NAME static)
get_property(string_libraries TARGET tenon_objects PROPERTY TENON_STRING_LIBRARIES)
target_link_libraries(tenon_static PRIVATE ${string_libraries} Threads::Threads ${CMAKE_DL_LIBS})

foreach(library tenon tenon_static)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_compile_features(${library} PUBLIC cxx_std_20)
  set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                        ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()

if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  # The pool's workers run this code until the process ends, so it is never unloaded.
  target_link_options(tenon PRIVATE LINKER:-z,nodelete)
  target_link_options(tenon_static INTERFACE LINKER:-z,nodelete)
  set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
  target_link_options(tenon PRIVATE LINKER:--no-undefined LINKER:--version-script=${exports})
  set_property(TARGET tenon APPEND PROPERTY LINK_DEPENDS ${exports})
  include(${CMAKE_CURRENT_LIST_DIR}/OnnxRuntimeLibrary.cmake)
endif()

if(SKBUILD)
  set_property(TARGET tenon_static PROPERTY EXCLUDE_FROM_ALL ON)
  install(TARGETS tenon)
else()
  include(${CMAKE_CURRENT_LIST_DIR}/Package.cmake)
endif()
