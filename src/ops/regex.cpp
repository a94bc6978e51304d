// RegexFullMatch. The standard prescribes RE2's syntax, and RE2 matches in linear time.

#ifdef TENON_HAS_RE2
#include <re2/re2.h>
#endif

#include <functional>

#include "base/text.h"
#include "ops/core/attribute_lists.h"
#include "ops/core/builder.h"
#include "ops/core/computation.h"
#include "ops/core/string_input.h"

namespace tenon {
namespace {

using Matcher = std::function<bool(std::string_view)>;

#ifdef TENON_HAS_RE2
Matcher compile_pattern(const std::string& pattern) {
  const auto regex = std::make_shared<const RE2>(pattern, RE2::Quiet);
  if (!regex->ok()) {
    reject("the pattern {} is not valid: {}", in_quotes(pattern), in_quotes(regex->error()));
  }
  return
      [regex](std::string_view text) { return RE2::FullMatch({text.data(), text.size()}, *regex); };
}
#else
Matcher compile_pattern(const std::string& /*pattern*/) {
  fail_without_library("RE2", "libre2-dev");
}
#endif

void import_match(Import& node) {
  node.attributes = prepare(compile_pattern(node.attributes.text("pattern", "")));
}

ElementType match_type(const Inference& inference) {
  require_strings(inference);
  return ElementType::boolean;
}

void compute_match(Computation& computation) {
  const Tensor& input = computation.tensor(0);
  Tensor output(ElementType::boolean, input.shape());
  std::ranges::transform(input.strings(), output.values<bool>().begin(),
                         prepared<Matcher>(computation.attributes()));
  computation.results = {output};
}

constexpr auto operators = std::to_array<Operator>({
    {.name = "RegexFullMatch",
     .attributes = "pattern",
     .import = import_match,
     .type = match_type,
     .shape = same_shape,
     .compute = compute_match},
});

}  // namespace

std::span<const Operator> regex_operators() {
  return operators;
}

}  // namespace tenon
