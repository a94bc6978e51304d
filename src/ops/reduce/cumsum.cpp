// Running totals along an axis.

#include "ops/autodiff/backward.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

void cumulative_shape(Inference& inference) {
  if (known_to_differ(product(inference.shape(1)), 1)) {
    reject("its axis must be one number, and is {}", inference.input(1).description());
  }
  if (const std::optional<Integers> axis = inference.integers(1)) {
    resolve_axis(axis->front(), inference.rank(0));
  }
  same_shape(inference);
}

template <Scan::Kind Kind>
void lower_cumulative(Lowering& lowering) {
  const View input = lowering.input(0);
  const int64_t axis = resolve_axis(lowering.integers(1)[0], input.rank());
  const Attributes& attributes = lowering.attributes();
  const Scan scan{Kind, attributes.flag("exclusive"), attributes.flag("reverse")};
  Recorder& recorder = lowering.recorder;
  const Shape slabs = slabs_around(input, axis);
  // A few long columns would keep few of a GPU's threads busy.
  constexpr int64_t least_columns = 32;
  const bool is_narrow = recorder.capabilities().fuses_regions && slabs[2] > 1 &&
                         slabs[2] < least_columns && slabs[1] > least_columns;
  const bool takes_columns = recorder.capabilities().scans_columns && !is_narrow;
  lowering.results = {emit_along_axis(recorder, scan, input, axis, input.type, input.shape[axis],
                                      takes_columns ? 1 : INT64_MAX)};
}

void cumulative_sum_gradient(Backward& backward) {
  Attributes attributes = backward.attributes();
  attributes.set("reverse", int64_t{attributes.flag("reverse") ? 0 : 1});
  backward.results[0] =
      backward.add("CumSum", {backward.gradient(), backward.input(1)}, attributes);
}

/// The other two take their axis as an input.
void import_log_cum_sum_exp(Import& node) {
  node.set_input(1, node.builder.integers({node.attributes.integer("axis", 0)}));
  node.attributes = {};
}

template <Scan::Kind Kind>
constexpr Operator cumulative(std::string_view name) {
  return {.name = name,
          .min_inputs = 2,
          .max_inputs = 2,
          .attributes = "exclusive reverse",
          .accepts = Accepts::numbers,
          .shape_inputs = 0b10,
          .shape = cumulative_shape,
          .lower = lower_cumulative<Kind>,
          .gradient = Kind == Scan::Kind::sum ? cumulative_sum_gradient : nullptr};
}

}  // namespace

constexpr auto cumsum_table = std::to_array<Operator>({
    cumulative<Scan::Kind::sum>("CumSum").with({.growth = Growth::grows}),
    cumulative<Scan::Kind::product>("CumProd").with({.growth = Growth::grows}),
    {.name = "LogCumSumExp",
     .attributes = "axis",
     .accepts = Accepts::floats,
     .shape_inputs = 0b10,
     .import = import_log_cum_sum_exp,
     .shape = cumulative_shape,
     .lower = lower_cumulative<Scan::Kind::log_sum_exp>},
});
extern constexpr OperatorTable cumsum_operators = cumsum_table;

}  // namespace tenon
