// A gather whose indices are made of ranges, as those of a grid or of sliding windows are, is a
// view. Transformers' masks and PyTorch's unfold are exported so.

#include "ops/framework/inference.h"
#include "passes/rules.h"

namespace tenon {
namespace {

/// The value at a position is `first`, and a step for each move along each axis. None is negative.
struct Progression {
  int64_t first = 0;
  Integers steps;
};

/// Far enough from overflow for the sums of a few.
constexpr int64_t largest_number = 1 << 20;
constexpr int deepest_chain = 8;

bool is_tame(int64_t number) {
  return number >= 0 && number <= largest_number;
}

std::optional<Progression> progression_in(const Tensor& tensor) {
  if (tensor.size() == 0 || tensor.size() > largest_number) {
    return std::nullopt;
  }
  const Integers values = elements_of<int64_t>(tensor);
  if (!std::ranges::all_of(values, is_tame)) {
    return std::nullopt;
  }
  Layout layout = Layout::row_major(tensor.type(), tensor.shape());
  for (int64_t axis = 0; axis < layout.rank(); ++axis) {
    layout.strides[axis] = layout.shape[axis] > 1 ? values[layout.strides[axis]] - values[0] : 0;
  }
  for (int64_t position = 0; position < tensor.size(); ++position) {
    if (values[position] != values[0] + layout.offset_at(position, layout.rank())) {
      return std::nullopt;
    }
  }
  return std::ranges::all_of(layout.strides, is_tame)
             ? std::optional(Progression{values[0], layout.strides})
             : std::nullopt;
}

std::optional<Progression> progression_of(const Value* value, int depth = 0);

/// That of `value`, broadcast to `whole`. An axis along which it moves must be sure to stay as it
/// is.
std::optional<Progression> spread(const Value* value, const Dims& whole, int depth) {
  std::optional<Progression> own = progression_of(value, depth);
  if (!own) {
    return std::nullopt;
  }
  const Dims& shape = value->fact.shape.value();
  const size_t added = whole.size() - shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (own->steps[axis] != 0 && shape[axis] != whole[added + axis]) {
      return std::nullopt;
    }
  }
  own->steps.insert(own->steps.begin(), added, 0);
  return own;
}

std::optional<Progression> unsqueezed(const Node& node, int depth) {
  std::optional<Progression> own = progression_of(node.inputs[0], depth);
  if (!own || !node.inputs[1]->is_constant()) {
    return std::nullopt;
  }
  const int64_t rank = node.output()->fact.rank();
  Integers axes = elements_of<int64_t>(node.inputs[1]->fact.constant.value());
  std::ranges::transform(axes, axes.begin(),
                         [&](int64_t axis) { return resolve_axis(axis, rank); });
  std::ranges::sort(axes);
  for (const int64_t axis : axes) {
    own->steps.insert(own->steps.begin() + axis, 0);
  }
  return own;
}

std::optional<Progression> progression_of(const Value* value, int depth) {
  if (!value->fact.shape || value->fact.type != ElementType::int64 || depth > deepest_chain) {
    return std::nullopt;
  }
  if (value->is_constant()) {
    return progression_in(value->fact.constant.value());
  }
  const Dims& shape = *value->fact.shape;
  if (const Node* range = made_by(value, "Range")) {
    const std::optional<Progression> first = progression_of(range->inputs[0], deepest_chain);
    const std::optional<Progression> step = progression_of(range->inputs[2], deepest_chain);
    return first && step ? std::optional(Progression{first->first, {step->first}}) : std::nullopt;
  }
  if (const Node* unsqueeze = made_by(value, "Unsqueeze")) {
    return unsqueezed(*unsqueeze, depth + 1);
  }
  if (const Node* expand = made_by(value, "Expand")) {
    return spread(expand->inputs[0], shape, depth + 1);
  }
  const Node* add = made_by(value, "Add");
  std::optional<Progression> sum = add ? spread(add->inputs[0], shape, depth + 1) : std::nullopt;
  const std::optional<Progression> other =
      sum ? spread(add->inputs[1], shape, depth + 1) : std::nullopt;
  if (!sum || !other) {
    return std::nullopt;
  }
  sum->first += other->first;
  std::ranges::transform(sum->steps, other->steps, sum->steps.begin(), std::plus());
  return sum;
}

/// For each axis that a gather indexes, the value that has its indices. They have one shape.
std::vector<Value*> index_parts(const Node& gather) {
  if (is_operator(gather, "Gather")) {
    return {gather.inputs[1]};
  }
  const Node* concat = made_by(gather.inputs[1], "Concat");
  const int64_t rank = gather.inputs[1]->fact.rank();
  if (concat == nullptr || rank < 1 || gather.attributes.integer("batch_dims", 0) != 0 ||
      resolve_axis(concat->attributes.integer("axis", 0), rank) != rank - 1) {
    return {};
  }
  const auto is_one_index = [](const Value* part) {
    return part->fact.shape && part->fact.shape->back() == 1;
  };
  return std::ranges::all_of(concat->inputs, is_one_index) ? concat->inputs : std::vector<Value*>();
}

}  // namespace

bool recognize_strided_gather(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const bool has_tuples = is_operator(node, "GatherND");
  if ((!has_tuples && !is_operator(node, "Gather")) || node.inputs[0]->fact.rank() < 1 ||
      node.inputs[0]->is_constant()) {
    return false;
  }
  Integers firsts;
  Integers steps;
  for (const Value* part : index_parts(node)) {
    const std::optional<Progression> own = progression_of(part);
    if (!own) {
      return false;
    }
    firsts.push_back(own->first);
    steps.insert(steps.end(), own->steps.begin(), own->steps.end() - (has_tuples ? 1 : 0));
  }
  if (steps.empty()) {
    return false;
  }
  Builder& builder = rewrite.builder;
  Value* shape = builder.add("Shape", {node.inputs[1]},
                             {{"end", node.inputs[1]->fact.rank() - (has_tuples ? 1 : 0)}});
  const int64_t axis =
      resolve_axis(node.attributes.integer("axis", 0), node.inputs[0]->fact.rank());
  return rewrite.replace(builder.add("StridedGather", {node.inputs[0], shape},
                                     {{"axis", axis}, {"firsts", firsts}, {"steps", steps}}));
}

}  // namespace tenon
