#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "tenon/export.h"

namespace tenon {

enum class ErrorCode : std::uint8_t {
  invalid_argument,    ///< An input or an option is wrong.
  no_such_file,        ///< A file is missing or cannot be opened.
  damaged_file,        ///< A file's bytes are not what its format requires.
  invalid_graph,       ///< The model breaks a rule of the ONNX standard.
  not_implemented,     ///< The model is valid, but needs something that Tenon lacks.
  device_unavailable,  ///< The device that was asked for cannot be used.
  out_of_memory,
  failure,  ///< Anything else, such as an error from the system or a driver.
};

/// The one exception type that Tenon throws.
class TENON_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace tenon
