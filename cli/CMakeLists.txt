file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(tenon_command ${sources})
tenon_set_options(tenon_command)
tenon_optimize_for_size(tenon_command)
target_link_libraries(tenon_command PRIVATE tenon tenon_cli11 tenon_json)
set_target_properties(tenon_command PROPERTIES OUTPUT_NAME tenon
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
tenon_find_library_from(tenon_command ${CMAKE_INSTALL_BINDIR})
install(TARGETS tenon_command RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
