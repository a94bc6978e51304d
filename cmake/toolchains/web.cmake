# WebAssembly with SIMD, with the Emscripten that is on the PATH. Programs run in Node.
execute_process(COMMAND em-config EMSCRIPTEN_ROOT OUTPUT_VARIABLE emscripten
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
include(${emscripten}/cmake/Modules/Platform/Emscripten.cmake)
set(CMAKE_CXX_FLAGS_INIT "-msimd128 -mnontrapping-fptoint -fwasm-exceptions")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-sALLOW_MEMORY_GROWTH -sMAXIMUM_MEMORY=4GB -sSTACK_SIZE=4MB")
set(TENON_BUILD_COMMAND OFF CACHE BOOL "")
set(TENON_STRING_LIBRARIES OFF CACHE BOOL "")
