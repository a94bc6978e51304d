#include "ops/norm/wide_norms.h"

namespace tenon {
namespace {

void lrn_shape(Inference& inference) {
  require_channels(inference);
  if (const int64_t size = inference.attributes.required<int64_t>("size"); size < 1) {
    reject("size is {}; it must be at least 1", size);
  }
  same_shape(inference);
}

void lower_lrn(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const Attributes& attributes = lowering.attributes();
  const View x = widened(lowering, 0);
  const int64_t size = attributes.required<int64_t>("size");
  const int64_t before = std::min((size - 1) / 2, x.shape[1]);
  const int64_t after = std::min(size / 2, x.shape[1]);
  Shape padded = x.shape;
  Shape corner(x.rank());
  padded[1] += before + after;
  corner[1] = before;

  // A new first axis runs over each channel's neighbours.
  View neighbours = image::embed(recorder, lowering.call("Mul", {x, x}), padded, corner);
  AxisOrder order = {0};
  for (const int64_t axis : memory_order(neighbours)) {
    order.push_back(axis + 1);
  }
  neighbours.shape = x.shape;
  neighbours.shape.insert(neighbours.shape.begin(), before + 1 + after);
  neighbours.strides.insert(neighbours.strides.begin(), neighbours.stride(1));
  const View sum = lowering.call("ReduceSum", {recorder.dense(neighbours, order), Integers{0}},
                                 {{"keepdims", int64_t{0}}});
  const double weight = attributes.real("alpha", 1e-4F) / static_cast<double>(size);
  const float exponent = attributes.real("beta", 0.75F);
  set_result(lowering, recorder.map({x, sum}, [&](std::span<const Term> terms) {
    const Term base = terms[1] * weight + attributes.real("bias", 1);
    if (exponent != 0.75F) {
      return terms[0] / apply(Opcode::power, base, base.constant(exponent));
    }
    // The usual exponent takes two roots, which are far quicker than a power.
    const Term root = apply(Opcode::sqrt, base);
    return terms[0] / (root * apply(Opcode::sqrt, root));
  }));
}

/// The neighbours' mean is a pool along the channels.
void lrn_gradient(Backward& backward) {
  const Attributes& attributes = backward.attributes();
  const int64_t size = attributes.required<int64_t>("size");
  const Attributes window = {{"kernel_shape", Integers{size, 1}},
                             {"pads", Integers{(size - 1) / 2, 0, size / 2, 0}},
                             {"count_include_pad", int64_t{1}}};
  differentiate_as_quotient(backward, [&](Value* x) {
    Builder& builder = backward.builder;
    const auto attribute = [&](std::string_view name, float fallback) {
      return backward.number(attributes.real(name, fallback), x);
    };
    Value* squares =
        builder.add("Reshape", {builder.add("Mul", {x, x}), builder.integers({0, 0, -1})});
    Value* means = builder.add(
        "AveragePool", {builder.add("Unsqueeze", {squares, builder.integers({1})})}, window);
    Value* scaled =
        builder.add("Mul", {reshape_like(builder, means, x), attribute("alpha", 1e-4F)});
    Value* base = builder.add("Add", {scaled, attribute("bias", 1)});
    return std::vector{x, builder.add("Pow", {base, attribute("beta", 0.75F)})};
  });
}

}  // namespace

constexpr auto operators = std::to_array<Operator>({
    {.name = "LRN",
     .attributes = "alpha beta bias size",
     .accepts = Accepts::floats,
     .traits = {.role = Role::arithmetic},
     .shape = lrn_shape,
     .lower = lower_lrn,
     .gradient = lrn_gradient},
});
extern constexpr OperatorTable lrn_operators = operators;

}  // namespace tenon
