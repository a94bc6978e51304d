# What a system other than Linux needs of the build. docs/platforms.md lists them.

if(WIN32)
  # GCC aligns the stack to only 16 bytes there, and yet spills AVX registers with aligned moves.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wa,-muse-unaligned-vector-move>)
  # A program finds its libraries in its own folder.
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
elseif(EMSCRIPTEN)
  set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
endif()
