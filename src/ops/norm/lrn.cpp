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

/// So many neighbours are the inputs of one program.
constexpr int64_t most_listed = 7;

/// The sum of the squares of each channel's `count` neighbours in `padded`.
View sum_neighbours(const Lowering& lowering, const View& padded, int64_t count) {
  Recorder& recorder = lowering.recorder;
  const ElementType type = image::summing_type(padded.type);
  const auto add_squares = [&](std::span<const Term> terms) {
    Term sum = cast(terms[0], type) * cast(terms[0], type);
    for (const Term& term : terms.subspan(1)) {
      sum = sum + cast(term, type) * cast(term, type);
    }
    return sum;
  };
  const int64_t channels = lowering.output_shape()[1];
  if (count <= most_listed) {
    std::vector<View> neighbours;
    neighbours.reserve(count);
    for (int64_t first = 0; first < count; ++first) {
      neighbours.push_back(slice(padded, 1, first, channels));
    }
    return recorder.map(neighbours, add_squares);
  }
  // A new first axis runs over the neighbours.
  View neighbours = slice(recorder.map({padded}, add_squares), 1, 0, channels);
  AxisOrder order = {0};
  for (const int64_t axis : memory_order(neighbours)) {
    order.push_back(axis + 1);
  }
  neighbours.shape.insert(neighbours.shape.begin(), count);
  neighbours.strides.insert(neighbours.strides.begin(), neighbours.stride(1));
  return lowering.call("ReduceSum", {recorder.dense(neighbours, order), Integers{0}},
                       {{"keepdims", int64_t{0}}});
}

void lower_lrn(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const Attributes& attributes = lowering.attributes();
  const View x = lowering.input(0);
  const int64_t size = attributes.required<int64_t>("size");
  const int64_t before = std::min((size - 1) / 2, x.shape[1]);
  const int64_t after = std::min(size / 2, x.shape[1]);
  Shape shape = x.shape;
  Shape corner(x.rank());
  shape[1] += before + after;
  corner[1] = before;
  const View sum =
      sum_neighbours(lowering, image::embed(recorder, x, shape, corner), before + 1 + after);
  const double weight = attributes.real("alpha", 1e-4F) / static_cast<double>(size);
  const float exponent = attributes.real("beta", 0.75F);
  set_result(lowering, recorder.map({x, sum}, [&](std::span<const Term> terms) {
    const Term value = cast(terms[0], sum.type);
    const Term base = terms[1] * weight + attributes.real("bias", 1);
    if (exponent != 0.75F) {
      return value / apply(Opcode::power, base, base.constant(exponent));
    }
    // The usual exponent takes two roots, which are far quicker than a power.
    const Term root = apply(Opcode::sqrt, base);
    return value / (root * apply(Opcode::sqrt, root));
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

constexpr auto lrn_table = std::to_array<Operator>({
    {.name = "LRN",
     .attributes = "alpha beta bias size",
     .accepts = Accepts::floats,
     .traits = {.role = Role::arithmetic},
     .shape = lrn_shape,
     .lower = lower_lrn,
     .gradient = lrn_gradient},
});
extern constexpr OperatorTable lrn_operators = lrn_table;

}  // namespace tenon
