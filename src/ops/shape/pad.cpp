#include "base/numeric/elements.h"
#include "base/text/text.h"
#include "ops/autodiff/backward.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

enum class Mode : std::uint8_t { constant, reflect, edge, wrap };

Mode mode_of(const Attributes& attributes) {
  constexpr auto names = std::to_array<std::string_view>({"constant", "reflect", "edge", "wrap"});
  const std::string name = attributes.text("mode", "constant");
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    reject("mode is {}; it must be constant, reflect, edge or wrap", in_quotes(name));
  }
  return static_cast<Mode>(found - names.begin());
}

/// Before opset 11 the amounts and the value were attributes.
void import_pad(Import& node) {
  node.move_to_input("paddings", 1);
  node.move_to_input("pads", 1);
  if (node.attributes.has("value")) {
    const float value = node.attributes.required<float>("value");
    node.set_input(2, node.builder.scalar(node.inputs[0]->fact.type, value));
    node.attributes.erase("value");
  }
}

ElementType padded_type(const Inference& inference) {
  mode_of(inference.attributes);
  if (inference.has(2)) {
    require_one_type(inference.input(0).type, inference.input(2).type);
  }
  return inference.input(0).type;
}

/// What is added before every axis, then after every axis; nothing if that is not known yet.
std::optional<Dims> amounts_of(const Inference& inference) {
  const int64_t rank = inference.rank(0);
  const std::optional<Dims> pads = inference.sizes(1);
  const auto axes = inference.has(3) ? inference.integers(3) : row_major_order(rank);
  if (!pads || !axes) {
    return std::nullopt;
  }
  if (pads->size() != 2 * axes->size()) {
    reject("it pads {} axes, which takes {} amounts, not {}", axes->size(), 2 * axes->size(),
           pads->size());
  }
  mark_axes(*axes, rank);
  Dims amounts(2 * rank);
  for (size_t i = 0; i < axes->size(); ++i) {
    const int64_t axis = resolve_axis((*axes)[i], rank);
    amounts[axis] = (*pads)[i];
    amounts[rank + axis] = (*pads)[axes->size() + i];
  }
  return amounts;
}

void pad_shape(Inference& inference) {
  if (inference.has(2) && known_to_differ(product(inference.shape(2)), 1)) {
    reject("its filler must be one value, and is {}", inference.input(2).description());
  }
  const std::optional<Dims> amounts = amounts_of(inference);
  Dims shape = inference.shape(0);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Dim& size = shape[axis];
    size =
        amounts ? size + (*amounts)[axis] + (*amounts)[shape.size() + axis] : Dim::unknown_size();
    if (size.is_constant() && size.value() < 0) {
      reject("it cuts more than there is from axis {} of {}", axis,
             inference.input(0).description());
    }
  }
  inference.set_shape(std::move(shape));
}

/// The element of an axis that shows at `position`, which lies outside it.
int64_t source_of(Mode mode, int64_t position, int64_t size) {
  if (mode == Mode::edge || size == 1) {
    return std::clamp<int64_t>(position, 0, size - 1);
  }
  const int64_t period = mode == Mode::wrap ? size : 2 * (size - 1);
  const int64_t phase = (position % period + period) % period;
  return phase < size ? phase : period - phase;
}

View filler_of(const Lowering& lowering) {
  if (lowering.facts.has(2)) {
    return reinterpret(lowering.input(2), {});
  }
  return lowering.recorder.constant(make_tensor<double>(lowering.output_type(), {}, {0}));
}

/// What `count` positions of `axis` hold, from `first` on. They lie outside `inside`.
View continuation(const Lowering& lowering, const View& inside, int64_t axis, int64_t first,
                  int64_t count) {
  const Mode mode = mode_of(lowering.attributes());
  if (mode == Mode::constant) {
    return filler_of(lowering);
  }
  if (inside.shape[axis] == 0) {
    reject("axis {} is empty, so only a constant can pad it", axis);
  }
  const int64_t size = inside.shape[axis];
  const int64_t start = source_of(mode, first, size);
  if (mode == Mode::edge) {
    return slice(inside, axis, start, 1);
  }
  if (count < size) {
    return slice(inside, axis, start, count, mode == Mode::wrap ? 1 : -1);
  }
  Tensor sources(ElementType::int64, {count});
  int64_t position = first;
  std::ranges::generate(sources.values<int64_t>(),
                        [&] { return source_of(mode, position++, size); });
  return lowering.call("Gather", {inside, sources}, {{"axis", axis}});
}

/// Negative amounts cut first. The rest goes into the middle of the result, and then one axis after
/// the other grows to its full size.
void lower_pad(Lowering& lowering) {
  const Integers amounts = as_constants(amounts_of(lowering.facts).value()).value();
  const Shape shape = lowering.output_shape();
  View input = lowering.input(0);
  const int64_t rank = input.rank();
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t size = input.shape[axis];
    const int64_t first = -std::clamp<int64_t>(amounts[axis], -size, 0);
    const int64_t end = size + std::clamp<int64_t>(amounts[rank + axis], first - size, 0);
    input = slice(input, axis, first, end - first);
  }
  if (input.shape == shape) {
    lowering.results = {input};
    return;
  }
  const View result = lowering.recorder.allocate(input.type, shape, memory_order(input));
  const auto before = [&](int64_t axis) {
    return std::clamp<int64_t>(amounts[axis], 0, shape[axis]);
  };
  const auto grown_up_to = [&](int64_t end_axis) {
    View view = result;
    for (int64_t axis = end_axis; axis < rank; ++axis) {
      view = slice(view, axis, before(axis), input.shape[axis]);
    }
    return view;
  };
  lowering.recorder.copy(input, grown_up_to(0));
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t end = before(axis) + input.shape[axis];
    for (const auto& [start, count] :
         {std::pair<int64_t, int64_t>(0, before(axis)), {end, shape[axis] - end}}) {
      const View margin = slice(grown_up_to(axis + 1), axis, start, count);
      if (count > 0) {
        const View source =
            continuation(lowering, grown_up_to(axis), axis, start - before(axis), count);
        lowering.recorder.copy(broadcast_to(source, margin.shape), margin);
      }
    }
  }
  lowering.results = {result};
}

void pad_gradient(Backward& backward) {
  if (mode_of(backward.attributes()) != Mode::constant) {
    gradient_of_movement(backward);
    return;
  }
  Value* undone = backward.add("Neg", {backward.input(1)});
  backward.results[0] =
      backward.add("Pad", {backward.gradient(), undone, nullptr, backward.input(3)});
  if (backward.wants(2)) {
    Value* filler = backward.input(2);
    Value* is_margin =
        backward.add("Pad", {backward.zeros_like(backward.input(0)), backward.input(1),
                             backward.number(1, filler), backward.input(3)});
    Value* sum = backward.add("ReduceSum", {backward.add("Mul", {backward.gradient(), is_margin})});
    backward.results[2] = reshape_like(backward.builder, sum, filler);
  }
}

}  // namespace

constexpr auto pad_table = std::to_array<Operator>({
    {.name = "Pad",
     .max_inputs = 4,
     .attributes = "mode pads paddings value",
     .shape_inputs = 0b1010,
     .traits = {.role = Role::movement, .widening = Widening::in_chain},
     .import = import_pad,
     .type = padded_type,
     .shape = pad_shape,
     .lower = lower_pad,
     .gradient = pad_gradient},
});
extern constexpr OperatorTable pad_operators = pad_table;

}  // namespace tenon
