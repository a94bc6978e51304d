// LpNormalization and MeanVarianceNormalization.

#include "ops/norm/wide_norms.h"

namespace tenon {
namespace {

Integers mean_variance_axes(const Attributes& attributes) {
  return attributes.integers("axes", {0, 2, 3});
}

void mean_variance_shape(Inference& inference) {
  mark_axes(mean_variance_axes(inference.attributes), inference.rank(0));
  same_shape(inference);
}

void lower_mean_variance(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View x = widened(lowering, 0);
  const Integers axes = mean_variance_axes(lowering.attributes());
  const float epsilon = lowering.attributes().real("epsilon", 1e-9F);
  const View mean = lowering.call("ReduceMean", {x, axes});
  const View variance = lowering.call("ReduceMean", {squared_distance(recorder, x, mean), axes});
  set_result(lowering, recorder.map({x, mean, variance}, [&](std::span<const Term> terms) {
    return (terms[0] - terms[1]) / (apply(Opcode::sqrt, terms[2]) + epsilon);
  }));
}

void mean_variance_gradient(Backward& backward) {
  Value* axes = backward.builder.integers(mean_variance_axes(backward.attributes()));
  differentiate_as_quotient(backward, [&](Value* x) {
    Value* centered = backward.add("Sub", {x, backward.add("ReduceMean", {x, axes})});
    Value* variance = backward.add("ReduceMean", {backward.add("Mul", {centered, centered}), axes});
    Value* epsilon = backward.number(backward.attributes().real("epsilon", 1e-9F), x);
    return std::vector{centered, backward.add("Add", {backward.add("Sqrt", {variance}), epsilon})};
  });
}

void lp_norm_shape(Inference& inference) {
  const int64_t order = inference.attributes.integer("p", 2);
  if (order != 1 && order != 2) {
    reject("p is {}; it must be 1 or 2", order);
  }
  axis_of(inference, -1);
  same_shape(inference);
}

void lower_lp_norm(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View x = widened(lowering, 0);
  const Integers axes = {lowering.attributes().integer("axis", -1)};
  const bool is_euclidean = lowering.attributes().integer("p", 2) == 2;
  // A row of zeros stays so.
  const auto norm_or_one = [&](std::span<const Term> sum) {
    const Term norm = is_euclidean ? apply(Opcode::sqrt, sum[0]) : sum[0];
    return select(apply(Opcode::equal, norm, norm.constant(0)), norm.constant(1), norm);
  };
  if (x.type == ElementType::float32) {
    // No square of a float32 leaves float64's range.
    const auto wide = [](Term term) { return cast(term, ElementType::float64); };
    const View powers = recorder.map({x}, [&](std::span<const Term> terms) {
      return is_euclidean ? wide(terms[0]) * wide(terms[0]) : apply(Opcode::abs, wide(terms[0]));
    });
    const View sum = lowering.call("ReduceSum", {powers, axes});
    const View factor = recorder.map({sum}, [&](std::span<const Term> terms) {
      return terms[0].constant(1) / norm_or_one(terms);
    });
    return set_result(lowering, recorder.map({x, factor}, [&](std::span<const Term> terms) {
      return cast(wide(terms[0]) * terms[1], ElementType::float32);
    }));
  }
  // A power of two keeps the squares from overflowing or vanishing, and rounds nothing.
  const View peak = lowering.call("ReduceMax", {lowering.call("Abs", {x}), axes});
  const View unit = recorder.map({peak}, [](std::span<const Term> terms) {
    const Term unless_tiny =
        select(terms[0] < 0x1p400, terms[0].constant(1), terms[0].constant(0x1p-600));
    return select(terms[0] < 0x1p-400, terms[0].constant(0x1p600), unless_tiny);
  });
  const View powers = recorder.map({x, unit}, [&](std::span<const Term> terms) {
    const Term scaled = terms[0] * terms[1];
    return is_euclidean ? scaled * scaled : apply(Opcode::abs, scaled);
  });
  const View norm = recorder.map({lowering.call("ReduceSum", {powers, axes})}, norm_or_one);
  set_result(lowering, recorder.map({x, unit, norm}, [](std::span<const Term> terms) {
    return terms[0] * terms[1] / terms[2];
  }));
}

void lp_norm_gradient(Backward& backward) {
  Value* axes = backward.builder.integers({backward.attributes().integer("axis", -1)});
  const bool is_euclidean = backward.attributes().integer("p", 2) == 2;
  differentiate_as_quotient(backward, [&](Value* x) {
    Value* sum = backward.add(
        "ReduceSum", {is_euclidean ? backward.add("Mul", {x, x}) : backward.add("Abs", {x}), axes});
    Value* is_zero = backward.add("Equal", {sum, backward.number(0, x)});
    sum = backward.add("Where", {is_zero, backward.number(1, x), sum});
    return std::vector{x, is_euclidean ? backward.add("Sqrt", {sum}) : sum};
  });
}

}  // namespace

constexpr auto lp_norm_table = std::to_array<Operator>({
    {.name = "MeanVarianceNormalization",
     .attributes = "axes epsilon",
     .accepts = Accepts::floats,
     .traits = {.growth = Growth::bounded},
     .shape = mean_variance_shape,
     .lower = lower_mean_variance,
     .gradient = mean_variance_gradient},
    {.name = "LpNormalization",
     .attributes = "axis p",
     .accepts = Accepts::floats,
     .traits = {.role = Role::norm, .growth = Growth::bounded},
     .shape = lp_norm_shape,
     .lower = lower_lp_norm,
     .gradient = lp_norm_gradient},
});
extern constexpr OperatorTable lp_norm_operators = lp_norm_table;

}  // namespace tenon
