#include "ops/framework/inference.h"

#include <algorithm>

#include "base/numeric/elements.h"
#include "ops/framework/formula.h"

namespace tenon {
namespace {

void check_accepted(Accepts accepts, ElementType type) {
  if (accepts != Accepts::anything && accepts != Accepts::containers && is_narrow(type)) {
    reject("it cannot compute in {}; add a Cast", name_of(type));
  }
  if (accepts == Accepts::floats && !is_float(type)) {
    reject("it takes floats, not {}; add a Cast", name_of(type));
  }
  if (accepts == Accepts::numbers && !is_float(type) && !is_integer(type)) {
    reject("it takes numbers, not {}; add a Cast", name_of(type));
  }
  if (accepts == Accepts::integers && !is_integer(type)) {
    reject("it takes integers, not {}; add a Cast", name_of(type));
  }
  if (accepts == Accepts::booleans && type != ElementType::boolean) {
    reject("it takes bool, not {}; add a Cast", name_of(type));
  }
}

void infer_types(const Operator& op, Inference& inference) {
  if (op.types != nullptr) {
    op.types(inference);
    return;
  }
  const ElementType type = op.type != nullptr ? op.type(inference) : inference.input(0).type;
  for (Fact& output : inference.outputs) {
    output.type = type;
  }
}

/// The bound is far past any memory, and leaves room in 64 bits for the arithmetic of addresses. It
/// holds for the other axes of an empty tensor too, since those give its strides.
void require_sane_count(const Shape& shape) {
  constexpr int64_t max_elements = int64_t{1} << 52;
  int64_t count = 1;
  for (const int64_t size : shape) {
    count *= std::max<int64_t>(size, 1);
  }
  if (count > max_elements) {
    reject("its result {} is too large: a tensor may have 2^52 elements", to_string(shape));
  }
}

/// Rejects an impossible shape, and makes a constant of elements that are all constant.
void settle(Fact& fact) {
  if (fact.rank() > max_rank) {
    reject("its result has {} axes, and a tensor may have {}", fact.rank(), max_rank);
  }
  const std::optional<Shape> shape = fact.fixed_shape();
  const int64_t count = shape ? element_count(*shape) : -1;
  if (shape) {
    require_sane_count(*shape);
  }
  if (!shape || !fact.elements || std::ssize(*fact.elements) != count) {
    fact.elements.reset();
    return;
  }
  if (const std::optional<Integers> values = as_constants(*fact.elements)) {
    fact.constant = make_tensor(fact.type, *shape, *values);
    fact.elements.reset();
  } else if (count > max_tracked_elements) {
    fact.elements.reset();
  }
}

}  // namespace

const Fact& Inference::input(size_t index) const {
  if (!has(index)) {
    reject("input {} is missing", index);
  }
  return *inputs[index];
}

void Inference::imply(const Dim& size, const Dim& needed) const {
  if (implied != nullptr && needed.is_constant() && size.as_input_axis()) {
    implied->emplace_back(size.as_input_axis().value(), needed.value());
  }
}

const Dims& Inference::shape(size_t index) const {
  return input(index).shape.value();
}

std::optional<Dims> Inference::elements(size_t index) const {
  const Fact& fact = input(index);
  if (!fact.constant) {
    return fact.elements;
  }
  const bool is_whole = is_integer(fact.type) || fact.type == ElementType::boolean;
  if (!is_whole || fact.constant->size() > max_tracked_elements) {
    return std::nullopt;
  }
  const Integers values = elements_of<int64_t>(*fact.constant);
  return Dims(values.begin(), values.end());
}

std::optional<Dims> Inference::sizes(size_t index) const {
  if (const std::optional<Integers> values = integers(index)) {
    return Dims(values->begin(), values->end());
  }
  const Fact& fact = input(index);
  const std::optional<Shape> shape = fact.fixed_shape();
  if (fact.elements || !shape || element_count(*shape) > max_tracked_elements) {
    return fact.elements;
  }
  Dims unknowns(element_count(*shape));
  std::ranges::generate(unknowns, Dim::unknown_value);
  return unknowns;
}

std::optional<Integers> Inference::integers(size_t index) const {
  const Fact& fact = input(index);
  if (!is_integer(fact.type)) {
    reject("input {} must hold integers, and is {}", index, fact.description());
  }
  return fact.integers();
}

void Inference::set_type(ElementType type, size_t output) {
  if (output < outputs.size()) {
    outputs[output].type = type;
  }
}

void Inference::set_shape(Dims shape, size_t output) {
  if (output < outputs.size()) {
    outputs[output].shape = std::move(shape);
  }
}

InputFacts facts_at_load(const Node& node) {
  InputFacts facts;
  facts.reserve(node.inputs.size());
  for (const Value* input : node.inputs) {
    facts.push_back(input == nullptr ? nullptr : &input->fact);
  }
  return facts;
}

std::vector<Fact> infer(const Node& node, const InputFacts& inputs, size_t output_count,
                        ImpliedSizes* implied) {
  const Operator& op = *node.op;
  Inference inference{node.attributes, inputs, std::vector<Fact>(output_count), implied};
  for (size_t index = 0; op.accepts != Accepts::containers && index < inputs.size(); ++index) {
    if (inference.has(index) && !inputs[index]->wrapping.is_plain()) {
      reject("input {} must be a tensor, not a sequence, a map or an optional", index);
    }
  }
  if (inference.has(0)) {
    check_accepted(op.accepts, inputs[0]->type);
  }
  const bool ranks_known =
      std::ranges::all_of(inputs, [](const Fact* fact) { return fact == nullptr || fact->shape; });
  if (op.formula != nullptr) {
    infer_elementwise(node, ranks_known, inference);
  } else {
    infer_types(op, inference);
    if (ranks_known && op.shape != nullptr) {
      op.shape(inference);
    }
  }
  for (Fact& output : inference.outputs) {
    settle(output);
  }
  return std::move(inference.outputs);
}

ElementType common_type(const Inference& inference) {
  const ElementType type = inference.input(0).type;
  for (const Fact* input : inference.inputs) {
    if (input != nullptr) {
      require_one_type(type, input->type);
    }
  }
  return type;
}

void same_shape(Inference& inference) {
  inference.set_shape(inference.shape(0));
}

int64_t resolve_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    reject("axis {} is out of range for a tensor with {} axes", axis, rank);
  }
  return axis < 0 ? axis + rank : axis;
}

int64_t axis_of(const Inference& inference, int64_t fallback) {
  return resolve_axis(inference.attributes.integer("axis", fallback), inference.rank(0));
}

std::vector<bool> mark_axes(const Integers& axes, int64_t rank) {
  std::vector<bool> marks(rank);
  for (const int64_t axis : axes) {
    if (marks[resolve_axis(axis, rank)]) {
      reject("the axes {} name an axis twice", to_string(axes));
    }
    marks[resolve_axis(axis, rank)] = true;
  }
  return marks;
}

std::optional<Dims> try_broadcast(const Dims& left, const Dims& right) {
  const Dims& shorter = left.size() < right.size() ? left : right;
  Dims result = left.size() < right.size() ? right : left;
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    Dim& size = result[result.size() - shorter.size() + axis];
    if (known_to_differ(size, shorter[axis]) && size != 1 && shorter[axis] != 1) {
      return std::nullopt;
    }
    size = broadcast(size, shorter[axis]);
  }
  return result;
}

Dims broadcast_shapes(const Dims& left, const Dims& right) {
  std::optional<Dims> result = try_broadcast(left, right);
  if (!result) {
    reject("cannot broadcast {} with {}", to_string(left), to_string(right));
  }
  return std::move(*result);
}

}  // namespace tenon
