#pragma once

#include <fmt/format.h>

#include "tenon/error.h"

namespace tenon {

[[noreturn]] void throw_error(ErrorCode code, fmt::string_view format, fmt::format_args arguments);

/// Throws an Error with a formatted message.
template <typename... Arguments>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<const Arguments&...> format,
                       const Arguments&... arguments) {
#if FMT_VERSION >= 100000
  throw_error(code, format.get(), fmt::make_format_args(arguments...));
#else
  throw_error(code, format, fmt::make_format_args(arguments...));
#endif
}

}  // namespace tenon
