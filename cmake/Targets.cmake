# The settings that all of Tenon's own code is compiled with.
function(tenon_set_options target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wno-psabi)
  # GCC raises these two on sound uses of std::optional and std::string.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-restrict>)
  # Only an FMA that the source asks for is used, so that results do not depend on inlining.
  target_compile_options(${target} PRIVATE -ffp-contract=off)
  if(TENON_WARNINGS_AS_ERRORS)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
endfunction()

# For code that no run spends its time in: it builds faster and comes out smaller.
function(tenon_optimize_for_size target)
  # Clang's -Os still inlines much of the standard library.
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:$<IF:$<CXX_COMPILER_ID:GNU>,-Os,-Oz>>)
endfunction()

# Parsing the standard headers is a third of a clean build. The tools that read compile commands
# cannot read GCC's form of them.
function(tenon_precompile_headers target)
  if(NOT CMAKE_EXPORT_COMPILE_COMMANDS)
    target_precompile_headers(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/common_headers.h)
    # A compiler cache needs this to see which one was used.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
  endif()
endfunction()

# A unity build of each folder's files, which then instantiate their templates once. So the local
# names of neighbouring files must differ. The tools that read compile commands get each file alone.
function(tenon_compile_by_folder target)
  get_target_property(paths ${target} SOURCES)
  # Highway includes a file once for each target, and the system's headers define macros.
  list(FILTER paths EXCLUDE REGEX "/src/(cpu/simd|base/os)/")
  # These have many namesakes.
  list(FILTER paths EXCLUDE REGEX "/src/(formats/csv|ops/attention|ops/microsoft)/")
  foreach(path ${paths})
    cmake_path(ABSOLUTE_PATH path)
    cmake_path(GET path PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_property(SOURCE ${path} PROPERTY UNITY_GROUP ${group})
  endforeach()
  if(NOT CMAKE_EXPORT_COMPILE_COMMANDS)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  endif()
endfunction()

# Lets a target that is installed in `folder` find the shared library, wherever the two are moved.
function(tenon_find_library_from target folder)
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE way)
  cmake_path(RELATIVE_PATH way BASE_DIRECTORY ${folder})
  set_property(TARGET ${target} PROPERTY INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/${way})
endfunction()
