// Operators that cut tensors apart and join them.

#include <numeric>

#include "ops/core/backward.h"
#include "ops/core/lowering.h"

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
  const Dim stop = clamp_index(end, size, step > 0 ? 0 : -1, last);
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

/// Equal parts, but for a last one that may be smaller.
Dims even_split(const Dim& size, int64_t parts) {
  Dims lengths(parts, ceil_div(size, Dim(parts)));
  lengths.back() = size - lengths[0] * (parts - 1);
  return lengths;
}

/// In opset 1 the lengths had the data's type.
void import_split(Import& node) {
  if (node.opset < 2 && node.input(1) != nullptr) {
    node.inputs[1] = node.builder.cast(node.inputs[1], ElementType::int64);
  }
  node.move_to_input("split", 1);
  const auto outputs = static_cast<int64_t>(node.output_count);
  if (const int64_t stated = node.attributes.integer("num_outputs", outputs); stated != outputs) {
    reject("num_outputs is {}, but it has {}", stated, outputs);
  }
}

void split_shape(Inference& inference) {
  const int64_t axis = axis_of(inference, 0);
  const Dim& size = inference.shape(0)[axis];
  const int64_t parts = std::ssize(inference.outputs);
  const std::optional<Dims> lengths =
      inference.has(1) ? inference.sizes(1) : even_split(size, parts);
  if (!lengths) {
    return;
  }
  if (std::ssize(*lengths) != parts ||
      known_to_differ(std::accumulate(lengths->begin(), lengths->end(), Dim()), size)) {
    reject("cannot split axis {} of {} into {} parts of sizes {}", axis,
           inference.input(0).description(), parts, to_string(*lengths));
  }
  for (int64_t part = 0; part < parts; ++part) {
    Dims shape = inference.shape(0);
    shape[axis] = (*lengths)[part];
    inference.set_shape(std::move(shape), part);
  }
}

void lower_split(Lowering& lowering) {
  const View input = lowering.input(0);
  const int64_t axis = axis_of(lowering.facts, 0);
  int64_t start = 0;
  for (size_t part = 0; part < lowering.facts.outputs.size(); ++part) {
    const int64_t length = lowering.output_shape(part)[axis];
    lowering.results.push_back(slice(input, axis, start, length));
    start += length;
  }
}

void concat_shape(Inference& inference) {
  const int64_t axis = axis_of(inference, 1);
  Dims shape = inference.shape(0);
  std::optional<Dims> elements = shape.size() == 1 ? inference.elements(0) : std::nullopt;
  for (size_t index = 1; index < inference.inputs.size(); ++index) {
    const Dims& next = inference.shape(index);
    const auto complaint = [&] {
      return fmt::format("cannot join {} and {} along axis {}", inference.input(0).description(),
                         inference.input(index).description(), axis);
    };
    if (next.size() != shape.size()) {
      reject("{}", complaint());
    }
    for (size_t other = 0; other < shape.size(); ++other) {
      if (std::cmp_equal(other, axis)) {
        shape[other] = shape[other] + next[other];
      } else if (known_to_differ(shape[other], next[other])) {
        throw SizeMismatch(complaint(), {{{0, other}, {index, other}}});
      } else if (next[other].is_constant()) {
        shape[other] = next[other];
      }
    }
    const std::optional<Dims> more = inference.elements(index);
    if (elements && more) {
      elements->insert(elements->end(), more->begin(), more->end());
    } else {
      elements.reset();
    }
  }
  inference.set_shape(std::move(shape));
  inference.set_elements(std::move(elements));
}

void lower_concat(Lowering& lowering) {
  const int64_t axis = axis_of(lowering.facts, 1);
  const Shape shape = lowering.output_shape();
  // Channels-last images stay so; anything else becomes row-major.
  const View first = lowering.input(0);
  const bool is_image = first.rank() > 2 && !first.is_row_major() &&
                        permute(first, channels_last_order(first.rank())).is_row_major();
  const AxisOrder order =
      is_image ? channels_last_order(first.rank()) : row_major_order(first.rank());
  const View result = lowering.recorder.allocate(first.type, shape, order);
  int64_t start = 0;
  for (size_t index = 0; index < lowering.node.inputs.size(); ++index) {
    const View part = lowering.input(index);
    lowering.recorder.copy(part, slice(result, axis, start, part.shape[axis]));
    start += part.shape[axis];
  }
  lowering.results = {result};
}

void split_gradient(Backward& backward) {
  std::vector<Value*> parts = backward.gradients;
  for (size_t part = 0; part < parts.size(); ++part) {
    if (parts[part] == nullptr) {
      parts[part] = backward.zeros_like(backward.node.outputs[part]);
    }
  }
  backward.results[0] =
      backward.add("Concat", parts, {{"axis", backward.attributes().integer("axis", 0)}});
}

void concat_gradient(Backward& backward) {
  const int64_t axis = backward.attributes().integer("axis", 1);
  std::vector<Value*> lengths;
  lengths.reserve(backward.node.inputs.size());
  for (Value* input : backward.node.inputs) {
    lengths.push_back(
        backward.add("Gather", {backward.shape_of(input), backward.builder.integers({axis})}));
  }
  Value* listed = backward.add("Concat", lengths, {{"axis", int64_t{0}}});
  const Node& split = backward.builder.add_node(
      *find_operator("Split"), {backward.gradient(), listed}, {{"axis", axis}}, lengths.size());
  backward.results = split.outputs;
}

constexpr auto operators = std::to_array<Operator>({
    {.name = "Slice",
     .max_inputs = 5,
     .attributes = "starts ends axes",
     .shape_inputs = 0b11110,
     .import = import_slice,
     .shape = slice_shape,
     .lower = lower_slice,
     .gradient = slice_gradient},
    {.name = "ReplaceSlice",
     .shape_inputs = 0b11110,
     .internal = true,
     .shape = same_shape,
     .lower = lower_replace_slice},
    {.name = "Split",
     .max_inputs = 2,
     .max_outputs = variadic,
     .attributes = "axis split num_outputs",
     .shape_inputs = 0b10,
     .import = import_split,
     .shape = split_shape,
     .lower = lower_split,
     .gradient = split_gradient},
    {.name = "Concat",
     .max_inputs = variadic,
     .attributes = "axis",
     .type = common_type,
     .shape = concat_shape,
     .lower = lower_concat,
     .gradient = concat_gradient},
});

}  // namespace

std::span<const Operator> slice_operators() {
  return operators;
}

}  // namespace tenon
