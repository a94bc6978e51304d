add_executable(classify classify.cpp)
tenon_set_options(classify)
target_link_libraries(classify PRIVATE tenon::tenon)
set_target_properties(classify PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
