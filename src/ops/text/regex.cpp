// RegexFullMatch.

#include "ops/framework/attribute_lists.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/text/pattern.h"
#include "ops/text/string_input.h"

namespace tenon {
namespace {

void import_match(Import& node) {
  node.attributes = prepare(Pattern(node.attributes.text("pattern", "")));
}

ElementType match_type(const Inference& inference) {
  require_strings(inference);
  return ElementType::boolean;
}

void compute_match(Computation& computation) {
  const Tensor& input = computation.tensor(0);
  Tensor output(ElementType::boolean, input.shape());
  const auto& pattern = prepared<Pattern>(computation.attributes());
  InterruptionPoll poll;
  std::ranges::transform(input.strings(), output.values<bool>().begin(),
                         [&](std::string_view text) {
                           poll.count(1 + std::ssize(text));
                           return pattern.matches_whole(text);
                         });
  computation.results = {output};
}

}  // namespace

constexpr auto regex_table = std::to_array<Operator>({
    {.name = "RegexFullMatch",
     .attributes = "pattern",
     .import = import_match,
     .type = match_type,
     .shape = same_shape,
     .compute = compute_match},
});
extern constexpr OperatorTable regex_operators = regex_table;

}  // namespace tenon
