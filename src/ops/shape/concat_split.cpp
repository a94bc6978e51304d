// Concat and Split, each of which is the other's gradient.

#include <numeric>

#include "ops/autodiff/backward.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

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

/// The size of an axis that is not joined. A free axis of the model may be empty in one run and
/// not in the next, so it counts only where its operand does.
Dim shared_size(const Dim& first, const Dims& next, size_t axis) {
  if (first.is_constant() || first == next[axis] || !first.as_input_axis()) {
    return next[axis].is_constant() ? next[axis] : first;
  }
  return next[axis].as_input_axis() ? unless_zero(next[axis] * min(product(next), 1), first)
                                    : next[axis];
}

/// As in ONNX Runtime, an empty operand need not fit the others, and is then left out.
std::vector<size_t> counted_operands(const Inference& inference) {
  const int64_t axis = inference.attributes.integer("axis", 1);
  std::vector<size_t> all(inference.inputs.size());
  std::iota(all.begin(), all.end(), 0);
  const auto is_empty = [&](size_t index) { return product(inference.shape(index)) == 0; };
  const auto full = std::ranges::find_if_not(all, is_empty);
  if (full == all.end()) {
    return all;
  }
  const Dims& reference = inference.shape(*full);
  std::erase_if(all, [&](size_t index) {
    Dims shape = inference.shape(index);
    if (!is_empty(index) || shape.size() != reference.size()) {
      return is_empty(index);
    }
    const int64_t own = resolve_axis(axis, std::ssize(shape));
    const bool adds_nothing = shape[own] == 0;
    shape[own] = reference[own];
    return adds_nothing || !may_be_equal(shape, reference);
  });
  return all;
}

void concat_shape(Inference& inference) {
  const std::vector<size_t> operands = counted_operands(inference);
  const size_t first = operands[0];
  Dims shape = inference.shape(first);
  const int64_t axis = resolve_axis(inference.attributes.integer("axis", 1), std::ssize(shape));
  std::optional<Dims> elements = shape.size() == 1 ? inference.elements(first) : std::nullopt;
  for (const size_t index : std::span(operands).subspan(1)) {
    const Dims& next = inference.shape(index);
    const auto complaint = [&] {
      return fmt::format("cannot join {} and {} along axis {}",
                         inference.input(first).description(), inference.input(index).description(),
                         axis);
    };
    if (next.size() != shape.size()) {
      reject("{}", complaint());
    }
    for (size_t other = 0; other < shape.size(); ++other) {
      if (std::cmp_equal(other, axis)) {
        shape[other] = shape[other] + next[other];
      } else if (known_to_differ(shape[other], next[other])) {
        throw SizeMismatch(complaint(), {{{first, other}, {index, other}}});
      } else {
        shape[other] = shared_size(shape[other], next, other);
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
  const std::vector<size_t> operands = counted_operands(lowering.facts);
  const Shape shape = lowering.output_shape();
  const int64_t axis = resolve_axis(lowering.attributes().integer("axis", 1), std::ssize(shape));
  // Channels-last images stay so, and so do parts of their channels. Anything else is row-major.
  const View first = lowering.input(operands[0]);
  const bool is_image = std::ranges::any_of(operands, [&](size_t index) {
    const View part = lowering.input(index);
    return part.rank() > 2 && part.shape[1] > 1 && part.size() > part.shape[0] * part.shape[1] &&
           part.strides[1] == 1 &&
           (index == operands[0] || 2 * part.size() >= element_count(shape));
  });
  const AxisOrder order =
      is_image ? channels_last_order(first.rank()) : row_major_order(first.rank());
  const View result = lowering.recorder.allocate(first.type, shape, order);
  int64_t start = 0;
  for (const size_t index : operands) {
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

}  // namespace

constexpr auto concat_split_table = std::to_array<Operator>({
    {.name = "Split",
     .max_inputs = 2,
     .max_outputs = variadic,
     .attributes = "axis split num_outputs",
     .shape_inputs = 0b10,
     .traits = slicing_traits,
     .import = import_split,
     .shape = split_shape,
     .lower = lower_split,
     .gradient = split_gradient},
    {.name = "Concat",
     .max_inputs = variadic,
     .attributes = "axis",
     .traits = {.role = Role::movement,
                .widening = Widening::in_chain,
                .moved_inputs = InputSet::from(0),
                .folds_cheaply = true},
     .type = common_type,
     .shape = concat_shape,
     .lower = lower_concat,
     .gradient = concat_gradient},
});
extern constexpr OperatorTable concat_split_operators = concat_split_table;

}  // namespace tenon
