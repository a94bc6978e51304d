#pragma once

// What the operators on text share.

#include "ops/framework/inference.h"

namespace tenon {

/// A `type` hook for operators whose inputs are all strings.
inline ElementType require_strings(const Inference& inference) {
  if (common_type(inference) != ElementType::string) {
    reject("it takes strings, not {}", name_of(inference.input(0).type));
  }
  return ElementType::string;
}

/// Such text can skip the work that UTF-8 takes.
inline bool is_ascii(std::string_view text) {
  unsigned char bits = 0;
  for (const char byte : text) {
    bits |= static_cast<unsigned char>(byte);
  }
  return bits < 0x80;
}

/// Throws the error for an operator whose library the build left out.
[[noreturn]] inline void fail_without_library(std::string_view library, std::string_view package) {
  fail(ErrorCode::not_implemented,
       "it needs the {} library, and this build of Tenon was made without it. Install {} and build "
       "again with TENON_STRING_LIBRARIES=ON",
       library, package);
}

}  // namespace tenon
