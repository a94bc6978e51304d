// Operators on sequences. They run on the host, and their items share memory with their sources.
//
// Exporters make a sequence of a `split` or a `stack` only to take it apart again. Where the file
// shows that, the `import` hooks use tensors instead, which keeps shapes known and the plan whole.

#include "base/memory/memory_budget.h"
#include "base/numeric/elements.h"
#include "base/shape.h"
#include "base/threads/interruption.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/framework/containers.h"
#include "ops/framework/pieces.h"

namespace tenon {
namespace {

/// A Split stands in for a SplitToSequence up to this many parts. Each reader adds one.
constexpr int64_t max_inlined_parts = 64;

/// The position of an item, or of the end too if `may_be_end`.
int64_t resolve_position(const Tensor& position, int64_t length, bool may_be_end = false) {
  const int64_t index = only_element(position, "its position");
  if (index < -length || index >= length + (may_be_end ? 1 : 0)) {
    reject("position {} is out of range for a sequence of {}", index, length);
  }
  return index < 0 ? index + length : index;
}

/// Even an empty part takes more than this, so a memory limit refuses them before they are listed.
void require_room_for_parts(int64_t count) {
  const Reservation trial(checked_multiply(count, sizeof(Tensor)));
}

/// The lengths of the parts that `split` cuts an axis of this size into.
Integers part_lengths(const Tensor& split, int64_t size) {
  if (!is_integer(split.type()) || split.shape().size() > 1) {
    reject("its split must be one integer or a list of them, and is {}", split.description());
  }
  Integers lengths = elements_of<int64_t>(split);
  if (split.shape().empty() && lengths[0] > 0) {
    const int64_t length = lengths[0];
    require_room_for_parts(size / length);
    lengths.assign(size / length, length);
    if (size % length != 0) {
      lengths.push_back(size % length);
    }
    return lengths;
  }
  int64_t total = 0;
  for (const int64_t length : lengths) {
    total = length < 0 || total < 0 ? -1 : checked_add(total, length);
  }
  if (split.shape().empty() || total != size) {
    reject("cannot split an axis of {} into parts of {}", size, to_string(lengths));
  }
  return lengths;
}

/// An item of the result of a SplitToSequence; null if that cannot be told at load.
Value* part_of_split(Builder& builder, const Node& split, const Tensor& position) {
  Value* data = split.inputs[0];
  const Attributes along = {{"axis", split.attributes.integer("axis", 0)}};
  if (split.input(1) == nullptr) {
    const Shape shape(split.attributes.flag("keepdims", true) ? 1 : 0, 1);
    const Tensor index = Tensor::from<int64_t>(shape, {only_element(position, "its position")});
    return builder.add("Gather", {data, builder.constant(index)}, along);
  }
  const std::optional<Tensor>& given = split.inputs[1]->fact.constant;
  if (!given || !data->fact.shape) {
    return nullptr;
  }
  const Dim& size = (*data->fact.shape)[resolve_axis(along.integer("axis", 0), data->fact.rank())];
  if (!size.is_constant()) {
    return nullptr;
  }
  const Integers lengths = part_lengths(*given, size.value());
  if (std::ssize(lengths) > max_inlined_parts) {
    return nullptr;
  }
  const int64_t index = resolve_position(position, std::ssize(lengths));
  return builder
      .add_node(*find_operator("Split"), {data, builder.integers(lengths)}, along, lengths.size())
      .outputs[index];
}

void import_at(Import& node) {
  const std::optional<Tensor>& position = node.inputs[1]->fact.constant;
  const Node* construct = made_by(node.inputs[0], "SequenceConstruct");
  const Node* split = made_by(node.inputs[0], "SplitToSequence");
  if (position && construct != nullptr) {
    node.results = {construct->inputs[resolve_position(*position, std::ssize(construct->inputs))]};
  } else if (position && split != nullptr) {
    if (Value* part = part_of_split(node.builder, *split, *position)) {
      node.results = {part};
    }
  }
}

void import_concat(Import& node) {
  const int64_t axis = node.attributes.required<int64_t>("axis");
  const Node* construct = made_by(node.inputs[0], "SequenceConstruct");
  if (construct == nullptr) {
    return;
  }
  std::vector<Value*> parts = construct->inputs;
  if (node.attributes.flag("new_axis")) {
    for (Value*& part : parts) {
      part = node.builder.add("Unsqueeze", {part, node.builder.integers({axis})});
    }
  }
  node.results = {node.builder.add("Concat", parts, {{"axis", axis}})};
}

void require_item_type(const Fact& item, const Fact& wanted) {
  if (!is_same_type(item, wanted) || item.wrapping.is_optional) {
    reject("a sequence of {} cannot hold {}", describe_type(wanted), describe_type(item));
  }
}

void empty_types(Inference& inference) {
  const int64_t float32 = static_cast<int64_t>(ElementType::float32);
  inference.outputs[0] =
      sequence_of({element_type_from_onnx(inference.attributes.integer("dtype", float32))});
}

void construct_types(Inference& inference) {
  for (size_t index = 0; index < inference.inputs.size(); ++index) {
    require_item_type(inference.input(index), inference.input(0));
  }
  inference.outputs[0] = sequence_of(inference.input(0));
}

void erase_types(Inference& inference) {
  inference.outputs[0] = sequence_of(item_of(inference.input(0)));
}

void insert_types(Inference& inference) {
  require_item_type(inference.input(1), item_of(inference.input(0)));
  erase_types(inference);
}

void at_types(Inference& inference) {
  inference.outputs[0] = item_of(inference.input(0));
}

void length_types(Inference& inference) {
  item_of(inference.input(0));
  inference.outputs[0] = Fact::of_shape(ElementType::int64, {});
}

void concat_types(Inference& inference) {
  at_types(inference);
  require_tensor(inference.outputs[0], "each item");
}

void compute_construct(Computation& computation) {
  std::vector<Datum> items(computation.inputs.size());
  for (size_t index = 0; index < items.size(); ++index) {
    items[index] = computation.input(index);
  }
  computation.results = {Datum::sequence(std::move(items))};
}

void compute_insert(Computation& computation) {
  const std::span<const Datum> old = computation.input(0).items();
  const int64_t length = std::ssize(old);
  const int64_t position =
      computation.has(2) ? resolve_position(computation.tensor(2), length, true) : length;
  std::vector<Datum> items;
  items.reserve(length + 1);
  items.assign(old.begin(), old.end());
  items.insert(items.begin() + position, computation.input(1));
  computation.results = {Datum::sequence(std::move(items))};
}

void compute_erase(Computation& computation) {
  const std::span<const Datum> old = computation.input(0).items();
  const Tensor position =
      computation.has(1) ? computation.tensor(1) : Tensor::from<int64_t>({}, {-1});
  std::vector<Datum> items(old.begin(), old.end());
  items.erase(items.begin() + resolve_position(position, std::ssize(old)));
  computation.results = {Datum::sequence(std::move(items))};
}

void compute_at(Computation& computation) {
  const std::span<const Datum> items = computation.input(0).items();
  computation.results = {items[resolve_position(computation.tensor(1), std::ssize(items))]};
}

void compute_length(Computation& computation) {
  computation.results = {Tensor::from<int64_t>({}, {std::ssize(computation.input(0).items())})};
}

void compute_split(Computation& computation) {
  const Attributes& attributes = computation.attributes();
  const Tensor& data = computation.tensor(0);
  const int64_t axis = resolve_axis(attributes.integer("axis", 0), std::ssize(data.shape()));
  const int64_t size = data.shape()[axis];
  const bool keeps_axis = computation.has(1) || attributes.flag("keepdims", true);
  require_room_for_parts(computation.has(1) ? 0 : size);
  std::vector<Datum> parts;
  int64_t start = 0;
  for (const int64_t length :
       computation.has(1) ? part_lengths(computation.tensor(1), size) : Integers(size, 1)) {
    parts.emplace_back(keeps_axis ? cut(data, axis, start, length) : cut_slice(data, axis, start));
    start += length;
    Interruption::check();
  }
  computation.results = {Datum::sequence(std::move(parts))};
}

void compute_concat(Computation& computation) {
  const std::span<const Datum> items = computation.input(0).items();
  if (items.empty()) {
    reject("its sequence is empty");
  }
  const int64_t axis = computation.attributes().required<int64_t>("axis");
  const bool stacks = computation.attributes().flag("new_axis");
  computation.results = {stacks ? stack(items, axis) : concatenate(items, axis)};
}

}  // namespace

constexpr auto sequence_table = std::to_array<Operator>({
    {.name = "SequenceEmpty",
     .min_inputs = 0,
     .max_inputs = 0,
     .attributes = "dtype",
     .types = empty_types,
     .compute = compute_construct},
    {.name = "SequenceConstruct",
     .max_inputs = variadic,
     .types = construct_types,
     .compute = compute_construct},
    {.name = "SequenceInsert",
     .min_inputs = 2,
     .max_inputs = 3,
     .accepts = Accepts::containers,
     .types = insert_types,
     .compute = compute_insert},
    {.name = "SequenceErase",
     .max_inputs = 2,
     .accepts = Accepts::containers,
     .types = erase_types,
     .compute = compute_erase},
    {.name = "SequenceAt",
     .min_inputs = 2,
     .max_inputs = 2,
     .accepts = Accepts::containers,
     .import = import_at,
     .types = at_types,
     .compute = compute_at},
    {.name = "SequenceLength",
     .accepts = Accepts::containers,
     .types = length_types,
     .compute = compute_length},
    {.name = "SplitToSequence",
     .max_inputs = 2,
     .attributes = "axis keepdims",
     .types = [](Inference& inference) { inference.outputs[0] = sequence_of(inference.input(0)); },
     .compute = compute_split},
    {.name = "ConcatFromSequence",
     .attributes = "axis new_axis",
     .accepts = Accepts::containers,
     .import = import_concat,
     .types = concat_types,
     .compute = compute_concat},
});
extern constexpr OperatorTable sequence_operators = sequence_table;

}  // namespace tenon
