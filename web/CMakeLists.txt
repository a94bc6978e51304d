# The npm package, in the build's folder "package".

set(package ${PROJECT_BINARY_DIR}/package)
configure_file(package.json.in ${package}/package.json @ONLY)
configure_file(${PROJECT_SOURCE_DIR}/docs/web.md ${package}/README.md COPYONLY)
configure_file(${PROJECT_SOURCE_DIR}/LICENSE ${package}/LICENSE COPYONLY)

add_executable(tenon_core bindings.cpp)
tenon_set_options(tenon_core)
tenon_optimize_for_size(tenon_core)
target_link_libraries(tenon_core PRIVATE tenon_objects embind)
# Without eval(), it runs under a page's content security policy.
target_link_options(tenon_core PRIVATE -Oz -sEXPORT_ES6 -sENVIRONMENT=web,worker,node -sFILESYSTEM=0
                    -sDYNAMIC_EXECUTION=0)
set_target_properties(tenon_core PROPERTIES OUTPUT_NAME core RUNTIME_OUTPUT_DIRECTORY ${package}/dist)

find_program(TENON_TYPESCRIPT tsc REQUIRED)
file(GLOB scripts CONFIGURE_DEPENDS src/*.ts)
add_custom_command(
  OUTPUT ${package}/dist/index.js
  COMMAND ${TENON_TYPESCRIPT} --project ${CMAKE_CURRENT_SOURCE_DIR} --outDir ${package}/dist
  DEPENDS ${scripts} tsconfig.json
  COMMENT "Compiling the TypeScript")
add_custom_target(tenon_web ALL DEPENDS tenon_core ${package}/dist/index.js)
