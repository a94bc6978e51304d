#pragma once

// The system's libraries for compressed formats. Only their headers are needed to build.

#include "base/error.h"
#include "base/os/shared_library.h"

/// A member that points to a function of the struct's `library`, with the type that its header
/// gives.
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is declared, not evaluated.
#define TENON_CODEC_FUNCTION(name) \
  decltype(&::name) name = library.function<decltype(::name)>(#name)
// NOLINTEND(bugprone-macro-parentheses)

namespace tenon::codecs {

/// Throws an error that names the file and its `package` if it cannot be loaded.
inline SharedLibrary load_codec(std::string_view format, const char* file,
                                std::string_view package) {
  SharedLibrary library({file});
  if (!library.is_loaded()) {
    fail(ErrorCode::not_implemented,
         "decoding {} needs {}; on Debian or Ubuntu, install the package {} ({})", format, file,
         package, library.failures()[0]);
  }
  return library;
}

[[noreturn]] inline void fail_unbuilt(std::string_view format, std::string_view package) {
  fail(ErrorCode::not_implemented,
       "this build cannot decode {}; build Tenon on Linux, with the package {}", format, package);
}

}  // namespace tenon::codecs
