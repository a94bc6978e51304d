#include "ops/autodiff/backward.h"
#include "ops/framework/computation.h"
#include "ops/framework/lowering.h"
#include "ops/framework/pieces.h"

namespace tenon {
namespace {

/// Exporters write the extremes of int64 for "to the end". No axis is this long.
constexpr int64_t beyond_any_axis = int64_t{1} << 60;

struct AxisSlice {
  int64_t axis;
  Dim start;
  Dim count;
  int64_t step;
};

/// An index that may count from the end, held between `low` and `high`.
Dim clamp_index(const Dim& index, const Dim& size, const Dim& low, const Dim& high) {
  if (index.is_constant() && index.value() >= beyond_any_axis) {
    return high;
  }
  if (index.is_constant() && index.value() <= -beyond_any_axis) {
    return min(low, high);
  }
  if (!index.is_constant() && !index.is_nonnegative()) {
    return Dim::unknown_value();
  }
  return min(max(index.is_nonnegative() ? index : index + size, low), high);
}

AxisSlice slice_axis(int64_t axis, const Dim& size, const Dim& start, const Dim& end,
                     int64_t step) {
  if (step == 0) {
    reject("a step is 0");
  }
  step = std::clamp(step, -beyond_any_axis, beyond_any_axis);
  const Dim last = step > 0 ? size : size - 1;
  const Dim first = clamp_index(start, size, 0, last);
  // Some exporters write the largest integer for "to the end" in a reversal too. The standard's
  // text makes that slice empty, which nobody means.
  const bool reverses_to_the_end = step < 0 && (end == std::numeric_limits<int64_t>::max() ||
                                                end == std::numeric_limits<std::int32_t>::max());
  const Dim stop = reverses_to_the_end ? -1 : clamp_index(end, size, step > 0 ? 0 : -1, last);
  const Dim distance = max(step > 0 ? stop - first : first - stop, 0);
  return {axis, first, ceil_div(distance, Dim(std::abs(step))), step};
}

/// Nothing if it is not yet known which axes are cut, or in what steps.
std::optional<std::vector<AxisSlice>> slices_of(const Inference& inference) {
  const std::optional<Dims> starts = inference.sizes(1);
  const std::optional<Dims> ends = inference.sizes(2);
  if (!starts || !ends) {
    return std::nullopt;
  }
  const size_t count = starts->size();
  const auto axes = inference.has(3) ? inference.integers(3) : row_major_order(std::ssize(*starts));
  const auto steps = inference.has(4) ? inference.integers(4) : Integers(count, 1);
  if (!axes || !steps) {
    return std::nullopt;
  }
  if (ends->size() != count || axes->size() != count || steps->size() != count) {
    reject("its starts, ends, axes and steps must have one length");
  }
  mark_axes(*axes, inference.rank(0));
  std::vector<AxisSlice> slices;
  for (size_t i = 0; i < count; ++i) {
    const int64_t axis = resolve_axis((*axes)[i], inference.rank(0));
    slices.push_back(
        slice_axis(axis, inference.shape(0)[axis], (*starts)[i], (*ends)[i], (*steps)[i]));
  }
  return slices;
}

void import_slice(Import& node) {
  node.move_to_input("starts", 1);
  node.move_to_input("ends", 2);
  node.move_to_input("axes", 3);
}

void slice_shape(Inference& inference) {
  Dims shape = inference.shape(0);
  const std::optional<std::vector<AxisSlice>> slices = slices_of(inference);
  if (!slices) {
    std::ranges::generate(shape, Dim::unknown_size);
    inference.set_shape(std::move(shape));
    return;
  }
  for (const AxisSlice& cut : *slices) {
    shape[cut.axis] = cut.count;
  }
  const std::optional<Dims> elements = inference.elements(0);
  if (elements && shape.size() == 1 && slices->size() == 1) {
    const AxisSlice& cut = slices->front();
    Dims kept;
    for (int64_t i = 0; cut.start.is_constant() && cut.count.is_constant() && i < cut.count.value();
         ++i) {
      kept.push_back((*elements)[cut.start.value() + i * cut.step]);
    }
    inference.set_elements(std::move(kept));
  }
  inference.set_shape(std::move(shape));
}

View cut_out(const Lowering& lowering, View view) {
  const std::vector<AxisSlice> slices = slices_of(lowering.facts).value();
  for (const AxisSlice& cut : slices) {
    view = slice(view, cut.axis, cut.start.value(), cut.count.value(), cut.step);
  }
  return view;
}

void lower_slice(Lowering& lowering) {
  lowering.results = {cut_out(lowering, lowering.input(0))};
}

/// HostSlice is a Slice in steps of 1. A part that lies in one piece shares its source's memory.
void compute_slice(Computation& computation) {
  Tensor part = computation.tensor(0);
  std::vector<Fact> known(computation.inputs.size());
  InputFacts facts(known.size());
  for (size_t index = 0; index < known.size(); ++index) {
    if (computation.has(index)) {
      known[index] = index == 0 ? Fact::of_shape(part.type(), part.shape())
                                : Fact::of_constant(computation.tensor(index));
      facts[index] = &known[index];
    }
  }
  const auto slices = slices_of({computation.attributes(), facts, {}});
  if (!slices) {
    reject("it has more starts or ends than a tensor has axes");
  }
  for (const auto& [axis, start, count, step] : *slices) {
    Shape shape = part.shape();
    if (count == 0 || element_count(std::span(shape).first(axis)) != 1) {
      part = cut(part, axis, start.value(), count.value());
      continue;
    }
    const int64_t offset = start.value() * (static_cast<int64_t>(part.byte_size()) / shape[axis]);
    shape[axis] = count.value();
    part =
        Tensor::borrow(part.type(), std::move(shape), static_cast<std::byte*>(part.data()) + offset,
                       std::make_shared<Tensor>(part));
  }
  computation.results = {part};
}

/// ReplaceSlice has the inputs of Slice, and then what takes the slice's place.
constexpr size_t replacement_input = 5;

Value* add_replacement(const Backward& backward, Value* data, Value* replacement) {
  std::vector<Value*> inputs = backward.node.inputs;
  inputs.resize(replacement_input + 1);
  inputs[0] = data;
  inputs[replacement_input] = replacement;
  return backward.add("ReplaceSlice", inputs);
}

void slice_gradient(Backward& backward) {
  backward.results[0] =
      add_replacement(backward, backward.zeros_like(backward.input(0)), backward.gradient());
}

void lower_replace_slice(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View data = lowering.input(0);
  const View replacement = lowering.input(replacement_input);
  const View result = recorder.allocate(data.type, data.shape, memory_order(replacement));
  recorder.copy(data, result);
  recorder.copy(replacement, cut_out(lowering, result));
  lowering.results = {result};
}

}  // namespace

constexpr auto slice_table = std::to_array<Operator>({
    {.name = "Slice",
     .max_inputs = 5,
     .attributes = "starts ends axes",
     .shape_inputs = 0b11110,
     .traits = slicing_traits,
     .import = import_slice,
     .shape = slice_shape,
     .lower = lower_slice,
     .gradient = slice_gradient},
    {.name = "HostSlice", .internal = true, .compute = compute_slice},
    {.name = "ReplaceSlice",
     .shape_inputs = 0b11110,
     .internal = true,
     .shape = same_shape,
     .lower = lower_replace_slice},
});
extern constexpr OperatorTable slice_operators = slice_table;

}  // namespace tenon
