// Operators that pick elements by index. Each lays its data and its indices over the output's
// shape, with a stride of 0 along the axes that the other one supplies.

#include "ops/autodiff/backward.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

ElementType gathered_type(const Inference& inference) {
  const ElementType index_type = inference.input(1).type;
  if (index_type != ElementType::int32 && index_type != ElementType::int64) {
    reject("its indices must be int32 or int64, not {}; add a Cast", name_of(index_type));
  }
  return inference.input(0).type;
}

/// `values` with those from `first` up to `last` replaced by `middle`.
template <typename T>
std::vector<T> splice(std::vector<T> values, int64_t first, int64_t last,
                      const std::vector<T>& middle) {
  values.erase(values.begin() + first, values.begin() + last);
  values.insert(values.begin() + first, middle.begin(), middle.end());
  return values;
}

/// `data` and `indices` come with the strides that lay them over the output.
void emit_gather(Lowering& lowering, Gather gather, View data, View indices) {
  data.shape = lowering.output_shape();
  indices.shape = data.shape;
  AxisOrder order = row_major_order(data.rank());
  // A long run of the data that shares its indices stays a run, as the channels of an image do.
  constexpr int64_t long_run = 16;
  const auto run = std::ranges::find_if(order, [&](int64_t axis) {
    return data.strides[axis] == 1 && indices.strides[axis] == 0 && data.shape[axis] >= long_run;
  });
  if (lowering.may_give_any_view() && run != order.end()) {
    std::rotate(run, run + 1, order.end());
  }
  const View result = lowering.recorder.allocate(data.type, data.shape, order);
  View output = permute(result, order);
  data = permute(data, order);
  indices = permute(indices, order);
  merge_axes({&output, &data, &indices});
  lowering.recorder.emit(std::move(gather), {data, indices}, output);
  lowering.results = {result};
}

void gather_shape(Inference& inference) {
  const int64_t axis = axis_of(inference, 0);
  inference.set_shape(splice(inference.shape(0), axis, axis + 1, inference.shape(1)));
  const std::optional<Dims> elements = inference.elements(0);
  const std::optional<Dims> indices = inference.elements(1);
  if (inference.rank(0) != 1 || !elements || !indices) {
    return;
  }
  const int64_t size = std::ssize(*elements);
  Dims picked;
  for (const int64_t index : as_constants(*indices).value_or(Integers())) {
    if (index < -size || index >= size) {
      fail_index(index, size);
    }
    picked.push_back((*elements)[index < 0 ? index + size : index]);
  }
  inference.set_elements(std::move(picked));
}

/// StridedGather takes the data and the shape of its indices. For each axis from `axis` on that it
/// indexes, it has one of `firsts`, and a row of `steps` along that shape. None is negative.
void strided_gather_shape(Inference& inference) {
  if (const std::optional<Dims> sizes = inference.sizes(1)) {
    const auto axis = inference.attributes.required<int64_t>("axis");
    const int64_t count = std::ssize(inference.attributes.required<Integers>("firsts"));
    inference.set_shape(splice(inference.shape(0), axis, axis + count, *sizes));
  }
}

void lower_strided_gather(Lowering& lowering) {
  const Attributes& attributes = lowering.attributes();
  const auto axis = attributes.required<int64_t>("axis");
  const auto& firsts = attributes.required<Integers>("firsts");
  const Integers sizes = lowering.integers(1);
  const int64_t* step = attributes.required<Integers>("steps").data();
  View data = lowering.input(0);
  Shape strides(sizes.size());
  for (size_t index = 0; index < firsts.size(); ++index) {
    const int64_t stride = data.strides[axis + index];
    int64_t last = firsts[index];
    for (size_t along = 0; along < sizes.size(); ++along, ++step) {
      last += checked_multiply(sizes[along] - 1, *step);
      strides[along] += *step * stride;
    }
    if (last >= data.shape[axis + index]) {
      fail_index(last, data.shape[axis + index]);
    }
    data.offset += firsts[index] * stride;
  }
  data.strides = splice(data.strides, axis, axis + std::ssize(firsts), strides);
  data.shape = lowering.output_shape();
  lowering.results = {data};
}

void lower_gather(Lowering& lowering) {
  const int64_t axis = axis_of(lowering.facts, 0);
  View data = lowering.input(0);
  const int64_t size = data.shape[axis];
  const std::optional<Integers> known =
      lowering.may_give_any_view() && product(lowering.facts.shape(1)) == 1
          ? lowering.facts.integers(1)
          : std::nullopt;
  if (known && known->size() == 1 && (*known)[0] >= -size && (*known)[0] < size) {
    const View picked = slice(data, axis, ((*known)[0] + size) % size, 1);
    lowering.results = {lowering.recorder.reshape(picked, lowering.output_shape())};
    return;
  }
  View indices = lowering.input(1);
  const Gather gather{{{size, data.strides[axis]}}};
  const int64_t index_rank = indices.rank();
  indices.strides = splice(Shape(data.rank()), axis, axis + 1, indices.strides);
  data.strides = splice(data.strides, axis, axis + 1, Shape(index_rank));
  emit_gather(lowering, gather, data, indices);
}

void gather_elements_shape(Inference& inference) {
  const Dims& data = inference.shape(0);
  const Dims& indices = inference.shape(1);
  const int64_t indexed_axis = axis_of(inference, 0);
  bool fits = data.size() == indices.size();
  for (int64_t axis = 0; fits && axis < std::ssize(data); ++axis) {
    const Dim capacity = data[axis] - indices[axis];
    fits = axis == indexed_axis || !capacity.is_constant() || capacity.value() >= 0;
  }
  if (!fits) {
    reject("indices of shape {} do not fit in {}", to_string(indices),
           inference.input(0).description());
  }
  inference.set_shape(indices);
}

void lower_gather_elements(Lowering& lowering) {
  const int64_t axis = axis_of(lowering.facts, 0);
  View data = lowering.input(0);
  const Gather gather{{{data.shape[axis], data.strides[axis]}}};
  data.strides[axis] = 0;
  emit_gather(lowering, gather, data, lowering.input(1));
}

void gather_nd_shape(Inference& inference) {
  const Dims& data = inference.shape(0);
  const Dims& indices = inference.shape(1);
  const int64_t batch_axes = inference.attributes.integer("batch_dims", 0);
  bool fits = batch_axes >= 0 && batch_axes < std::min(inference.rank(0), inference.rank(1));
  for (int64_t axis = 0; fits && axis < batch_axes; ++axis) {
    fits = !known_to_differ(data[axis], indices[axis]);
  }
  if (fits && !indices.back().is_constant()) {
    return;
  }
  if (!fits || indices.back().value() > inference.rank(0) - batch_axes) {
    reject("indices of shape {} with batch_dims {} do not fit {}", to_string(indices), batch_axes,
           inference.input(0).description());
  }
  const Dims leading(indices.begin(), indices.end() - 1);
  inference.set_shape(splice(data, 0, batch_axes + indices.back().value(), leading));
}

void lower_gather_nd(Lowering& lowering) {
  View data = lowering.input(0);
  View indices = lowering.input(1);
  const int64_t batch_axes = lowering.attributes().integer("batch_dims", 0);
  const int64_t indexed_end = batch_axes + indices.extent(-1);
  Gather gather{{}, indices.stride(-1)};
  for (int64_t axis = batch_axes; axis < indexed_end; ++axis) {
    gather.axes.push_back({data.shape[axis], data.strides[axis]});
  }
  data.strides =
      splice(data.strides, batch_axes, indexed_end, Shape(indices.rank() - 1 - batch_axes));
  indices.strides.pop_back();
  indices.strides.resize(data.strides.size());
  emit_gather(lowering, std::move(gather), data, indices);
}

Value* scatter_onto_zeros(const Backward& backward, std::string_view scatter, Value* like,
                          Value* indices, Value* updates, Attributes attributes = {}) {
  attributes.set("reduction", std::string("add"));
  return backward.add(scatter, {backward.zeros_like(like), indices, updates}, attributes);
}

/// Exchanges the first `count` axes with the `moved` after them.
Value* bring_forward(const Backward& backward, Value* value, int64_t rank, int64_t count,
                     int64_t moved) {
  AxisOrder order = row_major_order(rank);
  std::rotate(order.begin(), order.begin() + count, order.begin() + count + moved);
  return count == 0 || moved == 0 ? value : backward.add("Transpose", {value}, {{"perm", order}});
}

/// A scatter adds the updates of one row in turn. That is slow for a table such as that of BERT's
/// two kinds of token or T5's distances, where a matmul by the indices' one-hot form is quick.
constexpr int64_t few_rows = 64;

Value* sum_into_few_rows(Builder& builder, int64_t rows, Value* indices, Value* updates) {
  Value* from_start =
      builder.add("Mod", {builder.cast(indices, ElementType::int64), builder.integers({rows})});
  Value* is_hit = builder.add("Equal", {from_start, builder.integers(row_major_order(rows))});
  Value* by_row = builder.add("Transpose", {builder.cast(is_hit, updates->fact.type)},
                              {{"perm", Integers{1, 0}}});
  return builder.add("MatMul", {by_row, updates});
}

/// ScatterND indexes the first axis, so the gathered one goes there and back.
void gather_gradient(Backward& backward) {
  const int64_t rank = backward.rank(0);
  const int64_t index_rank = backward.rank(1);
  const int64_t axis = resolve_axis(backward.attributes().integer("axis", 0), rank);
  Builder& builder = backward.builder;
  Value* data = bring_forward(backward, backward.input(0), rank, axis, 1);
  Value* gradient =
      bring_forward(backward, backward.gradient(), rank - 1 + index_rank, axis, index_rank);
  // As one list, the indices suit the back ends best.
  const auto as_list = [&](Value* value, Value* rest) {
    Value* count = backward.add("Unsqueeze",
                                {backward.add("Size", {backward.input(1)}), builder.integers({0})});
    Value* shape = backward.add("Concat", {count, rest}, {{"axis", int64_t{0}}});
    return backward.add("Reshape", {value, shape}, {{"allowzero", int64_t{1}}});
  };
  Value* indices = as_list(backward.input(1), builder.integers({1}));
  Value* updates = as_list(gradient, backward.add("Shape", {data}, {{"start", int64_t{1}}}));
  const Dim rows = data->fact.shape.value()[0];
  Value* sums = rank == 2 && rows.is_constant() && rows.value() <= few_rows
                    ? sum_into_few_rows(builder, rows.value(), indices, updates)
                    : scatter_onto_zeros(backward, "ScatterND", data, indices, updates);
  backward.results[0] = bring_forward(backward, sums, rank, 1, axis);
}

void gather_elements_gradient(Backward& backward) {
  backward.results[0] =
      scatter_onto_zeros(backward, "ScatterElements", backward.input(0), backward.input(1),
                         backward.gradient(), backward.attributes());
}

void gather_nd_gradient(Backward& backward) {
  if (backward.attributes().integer("batch_dims", 0) != 0) {
    gradient_of_movement(backward);
    return;
  }
  backward.results[0] = scatter_onto_zeros(backward, "ScatterND", backward.input(0),
                                           backward.input(1), backward.gradient());
}

constexpr Operator gather_operator(std::string_view name, std::string_view attributes,
                                   void (*shape)(Inference&), void (*lower)(Lowering&),
                                   void (*gradient)(Backward&)) {
  return {.name = name,
          .min_inputs = 2,
          .max_inputs = 2,
          .attributes = attributes,
          .type = gathered_type,
          .shape = shape,
          .lower = lower,
          .gradient = gradient};
}

}  // namespace

constexpr auto gather_table = std::to_array<Operator>({
    gather_operator("Gather", "axis", gather_shape, lower_gather, gather_gradient)
        .with({.role = Role::movement, .widening = Widening::in_chain}, note_table_lookup),
    {.name = "StridedGather",
     .shape_inputs = 1U << 1,
     .internal = true,
     .traits = {.role = Role::movement},
     .shape = strided_gather_shape,
     .lower = lower_strided_gather},
    gather_operator("GatherElements", "axis", gather_elements_shape, lower_gather_elements,
                    gather_elements_gradient)
        .with({.role = Role::movement}),
    gather_operator("GatherND", "batch_dims", gather_nd_shape, lower_gather_nd, gather_nd_gradient)
        .with({.role = Role::movement}),
});
extern constexpr OperatorTable gather_operators = gather_table;

}  // namespace tenon
