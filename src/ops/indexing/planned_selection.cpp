#include "ops/indexing/planned_selection.h"

#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"
#include "ops/image/image_views.h"

namespace tenon {
namespace {

using enum ElementType;

constexpr size_t count_input = 2;
constexpr size_t shape_input = 3;

bool holds_reals(const Value* value) {
  return value->fact.type != string && !is_complex(value->fact.type);
}

/// A type in which elements of `type` can be compared.
Term comparable(Term term) {
  const ElementType type = term.type();
  return type == boolean || is_narrow(type) ? cast(term, float32) : to_working_type(term);
}

/// CountNonZero gives the inputs of Compact, and the count.
void count_types(Inference& inference) {
  inference.set_type(boolean, 0);
  inference.set_type(int64, 1);
  inference.set_type(int64, 2);
}

/// There is always some padding, so that every size takes the same steps.
void count_shape(Inference& inference) {
  const Dim blocks = floor_div(product(inference.shape(0)), Compact::block_size) + 1;
  inference.set_shape({blocks, Compact::block_size}, 0);
  inference.set_shape({blocks}, 1);
  inference.set_shape({1}, 2);
}

void lower_count(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View data = lowering.input(0);
  const Shape shape = lowering.output_shape();
  const View flags = cast_view(recorder, recorder.reshape(data, {data.size()}), boolean);
  const View mask = reinterpret(image::embed(recorder, flags, {element_count(shape)}, {0}), shape);
  const View counts = recorder.allocate(int32, {shape[0], 1});
  recorder.emit(Reduce{Reduce::Kind::sum},
                {reinterpret(cast_view(recorder, mask, int32), {shape[0], shape[1], 1})}, counts);
  const View wide = cast_view(recorder, reinterpret(counts, {shape[0]}), int64);
  const View ends = emit_along_axis(recorder, Scan{}, wide, 0, int64, shape[0]);
  lowering.results = {mask, ends, slice(ends, 0, shape[0] - 1, 1)};
}

void list_shape(Inference& inference) {
  const std::optional<Dims> count = inference.sizes(count_input);
  inference.set_shape({inference.shape(shape_input)[0], count ? (*count)[0] : Dim::unknown_size()});
}

void lower_list(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View result = recorder.allocate(int64, lowering.output_shape());
  recorder.emit(Compact{lowering.integers(shape_input)},
                {recorder.dense(lowering.input(0)), recorder.dense(lowering.input(1))}, result);
  lowering.results = {result};
}

/// SortedRuns takes a list. It gives the order that sorts it, and whether each rank starts a run of
/// equal values. Every NaN is the same, and the last.
void runs_types(Inference& inference) {
  inference.set_type(int64, 0);
  inference.set_type(boolean, 1);
}

void runs_shape(Inference& inference) {
  inference.set_shape(inference.shape(0), 0);
  inference.set_shape(inference.shape(0), 1);
}

void lower_runs(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View list = lowering.input(0);
  const int64_t length = list.size();
  const View order = emit_along_axis(recorder, Sort{}, list, 0, int64, length);
  const View sorted = lowering.call("Gather", {list, order});
  const View differs =
      recorder.map({slice(sorted, 0, 0, length - 1),
                    slice(sorted, 0, std::min<int64_t>(1, length - 1), length - 1)},
                   [](std::span<const Term> terms) {
                     const Term earlier = comparable(terms[0]);
                     const Term is_equal = apply(Opcode::equal, earlier, comparable(terms[1]));
                     const Term is_number = apply(Opcode::equal, earlier, earlier);
                     return select(is_equal, is_number.constant(0), is_number);
                   });
  lowering.results = {order, image::embed(recorder, differs, {length}, {1}, 1)};
}

std::vector<Value*> add_runs(Builder& builder, Value* list) {
  return builder.add_node(*find_operator("SortedRuns"), {list}, {}, 2).outputs;
}

}  // namespace

void nonzero_on_device(Import& node) {
  Value* data = node.inputs[0];
  if (holds_reals(data)) {
    Builder& builder = node.builder;
    std::vector<Value*> inputs =
        builder.add_node(*find_operator("CountNonZero"), {data}, {}, 3).outputs;
    inputs.push_back(builder.add("Shape", {data}));
    node.results = {builder.add("ListNonZero", inputs)};
  }
}

/// Whole slices are left to the host.
void unique_on_device(Import& node) {
  Value* list = node.inputs[0];
  if (!holds_reals(list) || list->fact.rank() != 1) {
    return;
  }
  Builder& builder = node.builder;
  const auto gather = [&](Value* data, Value* indices) {
    return builder.add("Gather", {data, indices});
  };
  const std::vector<Value*> runs = add_runs(builder, list);
  Value* order = runs[0];
  Value* starts =
      builder.add("Squeeze", {builder.add("NonZero", {runs[1]}), builder.integers({0})});
  Value* bounds =
      builder.add("Concat", {starts, builder.add("Shape", {list})}, {{"axis", int64_t{0}}});
  Value* counts = builder.add("Sub", {builder.slice(bounds, 0, 1), starts});
  Value* firsts = gather(order, starts);
  Value* ends = builder.add("CumSum", {builder.cast(runs[1], int64), builder.scalar(int64, 0)});
  Value* groups = builder.add("Sub", {ends, builder.scalar(int64, 1)});
  groups = builder.add("ScatterElements", {groups, order, groups});
  if (!node.attributes.flag("sorted", true)) {
    Value* by_appearance = add_runs(builder, firsts)[0];
    firsts = gather(firsts, by_appearance);
    counts = gather(counts, by_appearance);
    groups = gather(add_runs(builder, by_appearance)[0], groups);
  }
  node.results = {firsts, groups, counts};
}

constexpr auto planned_selection_table = std::to_array<Operator>({
    {.name = "CountNonZero",
     .internal = true,
     .types = count_types,
     .shape = count_shape,
     .lower = lower_count},
    {.name = "ListNonZero",
     .shape_inputs = 1U << count_input | 1U << shape_input,
     .internal = true,
     .type = [](const Inference& /*inference*/) { return int64; },
     .shape = list_shape,
     .lower = lower_list},
    {.name = "SortedRuns",
     .internal = true,
     .traits = {.ranks = true},
     .types = runs_types,
     .shape = runs_shape,
     .lower = lower_runs},
});
extern constexpr OperatorTable planned_selection_operators = planned_selection_table;

}  // namespace tenon
