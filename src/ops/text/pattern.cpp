#include "ops/text/pattern.h"

#ifdef TENON_HAS_RE2
#include <re2/re2.h>
#endif

#include "base/text/text.h"
#include "ops/text/string_input.h"

namespace tenon {

#ifdef TENON_HAS_RE2

struct Pattern::Compiled : RE2 {
  using RE2::RE2;
};

Pattern::Pattern(const std::string& expression) {
  RE2::Options options(RE2::Quiet);
  options.set_longest_match(true);
  compiled_ = std::make_shared<const Compiled>(expression, options);
  if (!compiled_->ok()) {
    reject("the pattern {} is not valid: {}", in_quotes(expression), in_quotes(compiled_->error()));
  }
}

bool Pattern::matches_whole(std::string_view text) const {
  return RE2::FullMatch({text.data(), text.size()}, *compiled_);
}

std::optional<std::string_view> Pattern::find(std::string_view text, size_t start) const {
  re2::StringPiece match;
  if (!compiled_->Match({text.data(), text.size()}, start, text.size(), RE2::UNANCHORED, &match,
                        1)) {
    return std::nullopt;
  }
  return std::string_view(match.data(), match.size());
}

#else

Pattern::Pattern(const std::string& /*expression*/) {
  fail_without_library("RE2", "libre2-dev");
}

bool Pattern::matches_whole(std::string_view /*text*/) const {
  return false;
}

std::optional<std::string_view> Pattern::find(std::string_view /*text*/, size_t /*start*/) const {
  return std::nullopt;
}

#endif

}  // namespace tenon
