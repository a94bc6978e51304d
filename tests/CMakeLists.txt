find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/tests/fuzz/")
# These are built against ONNX Runtime, by the Python tests.
list(FILTER sources EXCLUDE REGEX "/tests/ort/")
add_executable(tenon_tests ${sources})
tenon_set_options(tenon_tests)
target_compile_options(tenon_tests PRIVATE -O1)
target_link_libraries(tenon_tests PRIVATE tenon_objects tenon_protozero GTest::gtest_main)
set_target_properties(tenon_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
gtest_discover_tests(tenon_tests DISCOVERY_MODE PRE_TEST)
