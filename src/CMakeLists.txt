file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)

file(GLOB_RECURSE cuda_kernels RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cu *.cuh cuda/*parameters.h)
set(embedded_kernels ${CMAKE_CURRENT_BINARY_DIR}/embedded_kernels.inc)
add_custom_command(
  OUTPUT ${embedded_kernels}
  COMMAND ${CMAKE_COMMAND} "-DPATHS=${cuda_kernels}" -DOUTPUT=${embedded_kernels}
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedText.cmake
  DEPENDS ${cuda_kernels} ${PROJECT_SOURCE_DIR}/cmake/EmbedText.cmake
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMENT "Embedding the GPU's kernels" VERBATIM)

# A file of operators needs listing nowhere.
file(GLOB_RECURSE operator_files CONFIGURE_DEPENDS ops/*.cpp)
set(operator_tables ${CMAKE_CURRENT_BINARY_DIR}/operator_tables.inc)
add_custom_command(
  OUTPUT ${operator_tables}
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/ops -DOUTPUT=${operator_tables}
          -P ${PROJECT_SOURCE_DIR}/cmake/ListOperators.cmake
  DEPENDS ${operator_files} ${PROJECT_SOURCE_DIR}/cmake/ListOperators.cmake
  COMMENT "Listing the operators" VERBATIM)
add_custom_target(tenon_generated_sources DEPENDS ${embedded_kernels} ${operator_tables})

file(GLOB_RECURSE cold_sources CONFIGURE_DEPENDS
     cuda/*.cpp graph/*.cpp onnx/*.cpp ops/*.cpp ort/*.cpp passes/*.cpp runtime/*.cpp tools/*.cpp training/*.cpp
     base/os/*.cpp primitives/reference/grouped_matmul.cpp primitives/reference/quantized.cpp
     primitives/reference/training.cpp
     formats/csv/*.cpp formats/adapter.cpp formats/npz.cpp formats/safetensors.cpp base/text/fmt_library.cpp)
# Classical models and text do their work in these.
list(FILTER cold_sources EXCLUDE REGEX "/src/ops/ml/(kernel_machine|linear|normalizer|predictor|support_vector|transform|vector_set)\\.cpp$")
list(FILTER cold_sources EXCLUDE REGEX "/src/ops/ml/trees/(forest|forest_scorer|keyed_forest|leaf_votes|tree_sweep|tree_walk)\\.cpp$")
list(FILTER cold_sources EXCLUDE REGEX "/src/ops/(framework/lookup|microsoft/(cdist|coded_weights|cutlass_layout|tokenizer|search/[a-z_]+)|text/(string_[a-z_]+|tfidf))\\.cpp$")
# A detector's candidates go through this.
list(FILTER cold_sources EXCLUDE REGEX "/src/ops/indexing/nonzero_unique\\.cpp$")
# Every weight of a model that is quantised goes through this.
list(FILTER cold_sources EXCLUDE REGEX "/src/tools/convert/weight_quantizer\\.cpp$")
# Every cell of a table goes through these.
list(FILTER cold_sources EXCLUDE REGEX "/src/formats/csv/(columns|rows)\\.cpp$")
# Every run, or every new shape, goes through these.
list(FILTER cold_sources EXCLUDE REGEX "/src/runtime/[a-z]+/(arena|arguments|conditions|engine_run|engine_segments|workspace|tracer|planner|lowering_cache)\\.cpp$")
if(EMSCRIPTEN)
  # A page waits for its download, so only kernels are built for speed.
  set(other_sources ${sources})
  list(FILTER other_sources EXCLUDE REGEX "/src/(base/numeric|cpu|ops/ml|primitives/reference)/")
  list(APPEND cold_sources ${other_sources})
  list(REMOVE_DUPLICATES cold_sources)
endif()
list(REMOVE_ITEM sources ${cold_sources})

# The tests link tenon_objects directly, to reach what the library hides. It brings the others along.
add_library(tenon_objects OBJECT ${sources})
add_library(tenon_cold_objects OBJECT ${cold_sources})
add_dependencies(tenon_cold_objects tenon_generated_sources)
target_sources(tenon_objects INTERFACE $<TARGET_OBJECTS:tenon_cold_objects>)
tenon_optimize_for_size(tenon_cold_objects)
foreach(objects tenon_objects tenon_cold_objects)
  tenon_set_options(${objects})
  tenon_precompile_headers(${objects})
  tenon_compile_by_folder(${objects})
  target_compile_definitions(${objects} PRIVATE $<$<PLATFORM_ID:Windows>:TENON_BUILDING_LIBRARY>)
  target_include_directories(${objects} PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${objects} PUBLIC tenon_fmt Threads::Threads ${CMAKE_DL_LIBS}
                        PRIVATE tenon_fast_float tenon_flatbuffers tenon_highway tenon_json tenon_pegtl tenon_protozero tenon_utf8cpp)
endforeach()
set_property(SOURCE cuda/jit/compiler.cpp ops/framework/registry.cpp PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
tenon_use_string_library(tenon_objects ops/text/pattern.cpp RE2 re2 libre2-dev)
tenon_use_string_library(tenon_objects ops/text/string_normalizer.cpp UTF8PROC libutf8proc libutf8proc-dev)
tenon_use_codec(formats/npz.cpp ZLIB zlib1g-dev zlib.h zconf.h)
tenon_use_codec(formats/image/jpeg.cpp TURBOJPEG libturbojpeg0-dev turbojpeg.h)
tenon_use_codec(formats/image/jpeg2000.cpp OPENJPEG libopenjp2-7-dev openjpeg.h opj_config.h opj_stdint.h)
tenon_use_codec(formats/image/png.cpp PNG libpng-dev png.h pngconf.h pnglibconf.h)
tenon_use_codec(formats/image/tiff.cpp TIFF libtiff-dev tiffio.h tiff.h tiffconf.h tiffvers.h)
tenon_use_codec(formats/image/webp.cpp WEBP libwebp-dev webp/decode.h webp/types.h)
set_property(SOURCE base/version.cpp APPEND PROPERTY COMPILE_DEFINITIONS TENON_VERSION="${PROJECT_VERSION}")
# A square root that may set errno is not vectorised.
set_property(SOURCE ops/microsoft/cdist.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-math-errno)
set_property(SOURCE ops/microsoft/cdist.cpp PROPERTY SKIP_PRECOMPILE_HEADERS ON)
# Nor is a comparison or a rounding that may trap. Tails stay scalar, to keep the many loops small.
set_property(SOURCE cpu/simd/sort.cpp cpu/simd/typed.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-math-errno -fno-trapping-math
             $<$<CXX_COMPILER_ID:GNU>:--param=vect-epilogues-nomask=0 -fno-peel-loops>)
set_property(SOURCE cpu/simd/sort.cpp cpu/simd/typed.cpp PROPERTY SKIP_PRECOMPILE_HEADERS ON)
# GCC interleaves the long chains of neighbouring vectors only if it is asked to.
set_property(SOURCE cpu/simd/online_softmax.cpp cpu/simd/rows.cpp APPEND PROPERTY COMPILE_OPTIONS
             $<$<CXX_COMPILER_ID:GNU>:-fschedule-insns>)

if(NOT EMSCRIPTEN)
  include(${PROJECT_SOURCE_DIR}/cmake/Libraries.cmake)
endif()
