#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/types.h"

namespace tenon {

/// A regular expression in RE2's syntax, which matches UTF-8 text in linear time.
class Pattern {
 public:
  /// Throws if it is not valid, or if this build has no RE2.
  explicit Pattern(const std::string& expression);

  bool matches_whole(std::string_view text) const;

  /// The longest of the leftmost matches that start at `start` or later.
  std::optional<std::string_view> find(std::string_view text, size_t start) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace tenon
