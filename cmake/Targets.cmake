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
function(tenon_optimize_for_size)
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
endfunction()
