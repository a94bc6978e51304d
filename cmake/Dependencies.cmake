# Tenon uses only the headers of these libraries. Each is taken from the system if it is there, and
# is downloaded otherwise.

include(FetchContent)

function(tenon_use_headers name header debian_package repository tag folder)
  find_path(TENON_${name}_INCLUDE_DIR ${header} PATHS /usr/include PATH_SUFFIXES ${name} NO_CMAKE_FIND_ROOT_PATH)
  set(include_dir ${TENON_${name}_INCLUDE_DIR})
  if(NOT include_dir)
    message(NOTICE "${header} is not installed, so ${name} ${tag} is downloaded. "
                   "To build offline: apt-get install ${debian_package}")
    # A folder with no CMakeLists.txt keeps the library's own build out of ours.
    FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag}
                         GIT_SHALLOW ON GIT_SUBMODULES "" SOURCE_SUBDIR headers-only)
    FetchContent_MakeAvailable(${name})
    set(include_dir ${${name}_SOURCE_DIR}/${folder})
  elseif(CMAKE_CROSSCOMPILING)
    # The host's C library lies beside it, and must stay out of sight.
    get_filename_component(top ${header} DIRECTORY)
    file(COPY ${include_dir}/${top} DESTINATION ${PROJECT_BINARY_DIR}/host_headers)
    set(include_dir ${PROJECT_BINARY_DIR}/host_headers)
  endif()
  add_library(tenon_${name} INTERFACE)
  target_include_directories(tenon_${name} SYSTEM INTERFACE ${include_dir})
endfunction()

tenon_use_headers(highway hwy/highway.h libhwy-dev google/highway 1.2.0 .)
tenon_use_headers(protozero protozero/pbf_reader.hpp libprotozero-dev mapbox/protozero v1.7.1 include)
tenon_use_headers(fast_float fast_float/fast_float.h libfast-float-dev fastfloat/fast_float v3.9.0 include)
tenon_use_headers(flatbuffers flatbuffers/flatbuffers.h libflatbuffers-dev google/flatbuffers v2.0.8 include)
tenon_use_headers(fmt fmt/format-inl.h libfmt-dev fmtlib/fmt 9.1.0 include)
tenon_use_headers(json nlohmann/json.hpp nlohmann-json3-dev nlohmann/json v3.11.3 include)
tenon_use_headers(utf8cpp utf8/checked.h libutfcpp-dev nemtrif/utfcpp v3.2.3 source)
# It splits CSV. libcsv would have to be built for each platform, and is under the LGPL.
tenon_use_headers(pegtl tao/pegtl.hpp tao-pegtl-dev taocpp/PEGTL 3.2.7 include)
if(TENON_BUILD_COMMAND)
  tenon_use_headers(cli11 CLI/CLI.hpp libcli11-dev CLIUtils/CLI11 v2.1.2 include)
endif()

find_package(Threads REQUIRED)
