file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(tenon_fuzz ${sources})
tenon_set_options(tenon_fuzz)
# Only the library's coverage should steer the search.
target_compile_options(tenon_fuzz PRIVATE -fno-sanitize-coverage=inline-8bit-counters,pc-table)
target_link_libraries(tenon_fuzz PRIVATE tenon_objects tenon_protozero)
target_link_options(tenon_fuzz PRIVATE -fsanitize=fuzzer LINKER:--wrap=mmap)
set_target_properties(tenon_fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
