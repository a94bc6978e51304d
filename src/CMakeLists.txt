file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)

file(GLOB cuda_kernels CONFIGURE_DEPENDS cuda/kernels/*)
set(embedded_kernels ${CMAKE_CURRENT_BINARY_DIR}/embedded_kernels.inc)
add_custom_command(
  OUTPUT ${embedded_kernels}
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/cuda/kernels
          -DOUTPUT=${embedded_kernels} -P ${PROJECT_SOURCE_DIR}/cmake/EmbedText.cmake
  DEPENDS ${cuda_kernels} ${PROJECT_SOURCE_DIR}/cmake/EmbedText.cmake
  COMMENT "Embedding the CUDA kernels")

# An operator family is one file, and needs listing nowhere.
set(family_files ${sources})
list(FILTER family_files INCLUDE REGEX "/src/ops/[a-z_0-9/]+\\.cpp$")
list(FILTER family_files EXCLUDE REGEX "/src/ops/([a-z_]+/)?core/")
set(declarations "")
set(functions "")
foreach(path ${family_files})
  get_filename_component(family ${path} NAME_WE)
  string(APPEND declarations "std::span<const Operator> ${family}_operators();\n")
  string(APPEND functions "${family}_operators,\n")
endforeach()
file(CONFIGURE OUTPUT families.inc CONTENT "${declarations}constexpr std::array families = {\n${functions}};\n")

file(GLOB_RECURSE cold_sources CONFIGURE_DEPENDS
     convert/*.cpp cuda/*.cpp diagnose/*.cpp graph/*.cpp inputs/*.cpp onnx/*.cpp ops/*.cpp ort/*.cpp
     passes/*.cpp runtime/*.cpp training/*.cpp base/fmt_library.cpp)
# Classical models and text do their work in these.
list(FILTER cold_sources EXCLUDE REGEX "/src/ops/ml/(core/|normalizer|support_vector)")
list(FILTER cold_sources EXCLUDE REGEX "/src/ops/(core/lookup|microsoft/(distances|tokenizer)|string_[a-z]+|tfidf)\\.cpp$")
file(GLOB forest_readers ops/ml/core/forest_reader.cpp ops/ml/core/forest_sets.cpp)
list(APPEND cold_sources ${forest_readers})
# Every weight of a model that is quantised goes through this.
list(FILTER cold_sources EXCLUDE REGEX "/src/convert/codes\\.cpp$")
# Every cell of a table goes through these.
list(FILTER cold_sources EXCLUDE REGEX "/src/inputs/csv_(columns|rows)\\.cpp$")
# Every run, or every new shape, goes through these.
list(FILTER cold_sources EXCLUDE REGEX "/src/runtime/(arena|arguments|conditions|engine_run|workspace|tracer|planner|lowering_cache)\\.cpp$")
list(REMOVE_ITEM sources ${cold_sources})

# The tests link tenon_objects directly, to reach what the library hides. It brings the others along.
add_library(tenon_objects OBJECT ${sources})
add_library(tenon_cold_objects OBJECT ${cold_sources} ${embedded_kernels})
target_sources(tenon_objects INTERFACE $<TARGET_OBJECTS:tenon_cold_objects>)
tenon_optimize_for_size(tenon_cold_objects)
foreach(objects tenon_objects tenon_cold_objects)
  tenon_set_options(${objects})
  tenon_precompile_headers(${objects})
  target_compile_definitions(${objects} PRIVATE $<$<PLATFORM_ID:Windows>:TENON_BUILDING_LIBRARY>)
  target_include_directories(${objects} PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${objects} PUBLIC tenon_fmt Threads::Threads ${CMAKE_DL_LIBS}
                        PRIVATE tenon_highway tenon_json tenon_pegtl tenon_protozero tenon_utf8cpp)
endforeach()
set_property(SOURCE cuda/compiler.cpp ops/core/registry.cpp PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
tenon_use_string_library(tenon_objects ops/core/pattern.cpp RE2 re2 libre2-dev)
tenon_use_string_library(tenon_objects ops/string_normalizer.cpp UTF8PROC libutf8proc libutf8proc-dev)
set_property(SOURCE base/version.cpp APPEND PROPERTY COMPILE_DEFINITIONS TENON_VERSION="${PROJECT_VERSION}")
# A square root that may set errno is not vectorised.
set_property(SOURCE ops/microsoft/distances.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-math-errno)
set_property(SOURCE ops/microsoft/distances.cpp PROPERTY SKIP_PRECOMPILE_HEADERS ON)
# GCC interleaves the long chains of neighbouring vectors only if it is asked to.
set_property(SOURCE cpu/simd/attention.cpp cpu/simd/rows.cpp APPEND PROPERTY COMPILE_OPTIONS
             $<$<CXX_COMPILER_ID:GNU>:-fschedule-insns>)

if(NOT EMSCRIPTEN)
  include(${PROJECT_SOURCE_DIR}/cmake/Libraries.cmake)
endif()
