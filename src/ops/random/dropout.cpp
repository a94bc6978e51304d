#include "ops/random/dropout.h"

#include <cmath>

#include "base/numeric/elements.h"
#include "ops/autodiff/backward.h"
#include "ops/framework/formula.h"
#include "ops/framework/lowering.h"
#include "ops/random/generator.h"
#include "primitives/dropout.h"

namespace tenon {
namespace {

using enum ElementType;

/// A constant of an unsigned type, which a float64 might not hold.
template <typename Unsigned>
Term bits(Term like, Unsigned value) {
  return load_constant(*like.program, like.type(), &value);
}

template <typename Unsigned>
Term fold_down(Term x, Unsigned shift) {
  return apply(Opcode::bit_xor, x, apply(Opcode::shift_right, x, bits(x, shift)));
}

/// SplitMix64's output function.
Term scramble(Term x) {
  const Term once = fold_down(x, uint64_t{30});
  const Term twice = fold_down(once * bits(x, uint64_t{0xbf58476d1ce4e5b9}), uint64_t{27});
  return fold_down(twice * bits(x, uint64_t{0x94d049bb133111eb}), uint64_t{31});
}

void lower_keys(Lowering& lowering) {
  // A site's keys start this far from those of the one before.
  constexpr int site_shift = 40;
  const auto site = static_cast<uint64_t>(lowering.attributes().required<int64_t>("site"));
  Program program;
  const Term seed = scramble(cast(load_input(program, 0, int64), uint64));
  const Term position = cast(load_position(program), uint64);
  const Term number = position + bits(position, site << site_shift);
  const Term key = cast(scramble(seed + number * bits(seed, uint64_t{0x9e3779b97f4a7c15})), uint32);
  lowering.results = {lowering.recorder.compute(std::make_shared<const Program>(finish(key)),
                                                {lowering.input(1)}, lowering.output_shape())};
}

/// dropout_draw(), as a formula.
Term is_kept(Formula& formula) {
  const Term row = formula.stored(0);
  const Term joined = apply(Opcode::bit_xor, row, formula.stored(1));
  const Term mixed = fold_down(joined * bits(row, first_dropout_multiplier), dropout_shift);
  const Term draw = mixed * bits(row, second_dropout_multiplier);
  const float ratio = formula.node.attributes.required<float>("ratio");
  return apply(Opcode::less_equal, bits(row, dropout_threshold(ratio)), draw);
}

/// The inputs are the data and the mask.
Term keep(Formula& formula) {
  const Term x = formula.operand();
  const double ratio = formula.node.attributes.required<float>("ratio");
  const Term scaled = x * (ratio < 1 ? 1 / (1 - ratio) : 0);
  const Term mask = formula.stored(1);
  return select(mask, scaled, x.constant(0));
}

void require_seed(const Value* seed) {
  if (seed->fact.type != int64 || seed->fact.rank() != 0) {
    reject("its seed must be an int64 scalar, and is {}", seed->fact.description());
  }
}

/// A random uint32 for each element of the shape that is its first input.
void import_random_words(Import& node) {
  require_seed(node.inputs[1]);
  const int64_t site = node.attributes.required<int64_t>("site");
  node.results = {node.builder.add("DropoutKeys", node.inputs, {{"site", checked_add(site, 1)}})};
}

void import_seeded_dropout(Import& node) {
  Builder& builder = node.builder;
  Value* data = node.inputs[0];
  Value* rows =
      data->fact.rank() > 0 ? data : builder.add("Flatten", {data}, {{"axis", int64_t{0}}});
  const DropoutKeys keys = add_dropout_keys(builder, builder.add("Shape", {rows}), node.inputs[1],
                                            node.attributes.required<int64_t>("site"));
  Value* result = add_dropout(builder, rows, keys, node.attributes.required<float>("ratio"));
  node.results = {reshape_like(builder, result, data)};
}

/// The share of elements that Dropout drops, as a float64 scalar; null if that is none in any run.
Value* dropped_share(Import& node) {
  Builder& builder = node.builder;
  constexpr ElementType float64 = ElementType::float64;
  const bool has_mode = node.input(2) != nullptr && node.inputs[2]->fact.scalar() != 0;
  if (node.opset < 7 ? node.attributes.flag("is_test") : !has_mode) {
    return nullptr;
  }
  Value* ratio = node.input(1) != nullptr
                     ? node.inputs[1]
                     : builder.scalar(float64, node.attributes.real("ratio", 0.5F));
  if (ratio->fact.scalar() == 0) {
    return nullptr;
  }
  ratio = builder.cast(ratio, float64);
  if (has_mode) {
    ratio = builder.add("Where", {node.inputs[2], ratio, builder.scalar(float64, 0)});
  }
  return builder.add("Reshape", {ratio, builder.integers({})});
}

void import_dropout(Import& node) {
  Builder& builder = node.builder;
  Value* data = node.inputs[0];
  const ElementType type = data->fact.type;
  const ElementType mask_type = node.opset < 10 ? type : ElementType::boolean;
  Value* share = dropped_share(node);
  if (share == nullptr) {
    node.results = {data};
    if (node.outputs_read > 1) {
      node.results.push_back(
          builder.add("Expand", {builder.scalar(mask_type, 1), builder.add("Shape", {data})}));
    }
    return;
  }
  attach_generator<int64_t>(node.attributes);
  Value* mask = builder.add("DropoutMask", {builder.add("Shape", {data}), share}, node.attributes);
  const ElementType wide = type == ElementType::float64 ? type : ElementType::float32;
  Value* kept_share = builder.add("Sub", {builder.scalar(ElementType::float64, 1), share});
  Value* scaled = builder.add("Div", {builder.cast(data, wide), builder.cast(kept_share, wide)});
  Value* result = builder.add("Mul", {scaled, builder.cast(mask, wide)});
  node.results = {builder.cast(result, type), builder.cast(mask, mask_type)};
}

void draw_mask(Computation& computation) {
  const double share = elements_of<double>(computation.tensor(1))[0];
  if (std::isnan(share) || share < 0 || share >= 1) {
    reject("its ratio is {}; it must be at least 0 and below 1", share);
  }
  const Draws draws = draws_of(computation);
  fill_output(computation, [&](int64_t first, std::span<double> values) {
    std::ranges::generate(values, [&] { return draws.uniform(first++) >= share ? 1 : 0; });
  });
}

}  // namespace

DropoutKeys add_dropout_keys(Builder& builder, Value* shape, Value* seed, int64_t site) {
  require_seed(seed);
  Value* last = builder.integers({-1});
  Value* leading = builder.add("Slice", {shape, builder.integers({0}), last});
  Value* rows = builder.add("Concat", {leading, builder.integers({1})}, {{"axis", int64_t{0}}});
  // All sites share the columns' keys: the rows' alone make their masks differ.
  return {builder.add("DropoutKeys", {rows, seed}, {{"site", checked_add(site, 1)}}),
          builder.add("DropoutKeys", {builder.add("Gather", {shape, last}), seed},
                      {{"site", int64_t{0}}})};
}

void check_dropout_ratio(float ratio) {
  if (std::isnan(ratio) || ratio < 0 || ratio > 1) {
    reject("its ratio is {}; it must be from 0 to 1", ratio);
  }
}

Value* add_dropout_mask(Builder& builder, DropoutKeys keys, float ratio) {
  check_dropout_ratio(ratio);
  return builder.add("IsKept", {keys.rows, keys.columns}, {{"ratio", ratio}});
}

Value* add_dropout(Builder& builder, Value* data, DropoutKeys keys, float ratio) {
  return builder.add("Keep", {data, add_dropout_mask(builder, keys, ratio)}, {{"ratio", ratio}});
}

constexpr auto dropout_table = std::to_array<Operator>({
    {.name = "Dropout",
     .max_inputs = 3,
     .max_outputs = 2,
     .attributes = "ratio seed is_test consumed_inputs",
     .traits = {.randomness = Randomness::in_training},
     .import = import_dropout},
    {.name = "DropoutMask",
     .internal = true,
     .traits = random_traits,
     .type = [](const Inference& /*inference*/) { return ElementType::boolean; },
     .shape = drawn_shape,
     .compute = draw_mask},
    {.name = "ai.tenon.Dropout",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "ratio site",
     .internal = true,
     .import = import_seeded_dropout},
    {.name = "ai.tenon.RandomWords",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "site",
     .internal = true,
     .import = import_random_words},
    {.name = "DropoutKeys",
     .shape_inputs = 0b1,
     .internal = true,
     .type = [](const Inference& /*inference*/) { return uint32; },
     .shape = shape_from_input<0>,
     .lower = lower_keys},
    {.name = "IsKept", .internal = true, .formula = is_kept},
    {.name = "Keep", .accepts = Accepts::floats, .internal = true, .formula = keep},
});
extern constexpr OperatorTable dropout_operators = dropout_table;

}  // namespace tenon
