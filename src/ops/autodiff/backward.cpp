#include "ops/autodiff/backward.h"

#include "ops/autodiff/differentiate.h"

namespace tenon {
namespace {

bool have_one_shape(const Value* left, const Value* right) {
  return left->fact.shape && left->fact.shape == right->fact.shape;
}

Value* add_reshape(Builder& builder, Value* value, Value* like) {
  return builder.add("Reshape", {value, builder.add("Shape", {like})}, {{"allowzero", int64_t{1}}});
}

}  // namespace

int64_t Backward::rank(size_t index) const {
  if (!input(index)->fact.shape) {
    lack_gradient("on a tensor whose number of axes is unknown");
  }
  return input(index)->fact.rank();
}

Value* Backward::zeros_like(Value* like) const {
  return expand_like(builder, number(0, like), like);
}

Value* Backward::sum_like(Value* value, Value* like) const {
  return have_one_shape(value, like) ? value : add("SumToShape", {value, shape_of(like)});
}

void Backward::differentiate_as(FunctionRef<Value*(const std::vector<Value*>&)> build) {
  differentiate_all_as(
      [&](const std::vector<Value*>& inputs) { return std::vector{build(inputs)}; });
}

void Backward::differentiate_all_as(
    FunctionRef<std::vector<Value*>(const std::vector<Value*>&)> build) {
  std::vector<Value*> inputs = node.inputs;
  std::vector<Value*> sources(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (wants(index)) {
      inputs[index] = stand_in_for(builder, inputs[index]);
      sources[index] = inputs[index];
    }
  }
  const std::vector<Value*> outputs = build(inputs);
  std::vector<Seed> seeds;
  for (size_t index = 0; index < std::min(outputs.size(), gradients.size()); ++index) {
    seeds.push_back({outputs[index], gradients[index]});
  }
  results = differentiate(builder.graph(), seeds, sources);
}

Value* expand_like(Builder& builder, Value* value, Value* like) {
  return have_one_shape(value, like) ? value
                                     : builder.add("Expand", {value, builder.add("Shape", {like})});
}

Value* reshape_like(Builder& builder, Value* value, Value* like) {
  return have_one_shape(value, like) ? value : add_reshape(builder, value, like);
}

Value* stand_in_for(Builder& builder, Value* value) {
  return add_reshape(builder, value, value);
}

Value* number_elements(Builder& builder, Value* like) {
  Value* one = builder.scalar(ElementType::int64, 1);
  Value* end = builder.add("Add", {builder.add("Size", {like}), one});
  return reshape_like(builder, builder.add("Range", {one, end, one}), like);
}

void lack_gradient(std::string_view form) {
  fail(ErrorCode::not_implemented, "{}", form);
}

void differentiate_bias(Backward& backward, int64_t channel_axis) {
  if (backward.wants(Epilogue::bias)) {
    Value* bias = backward.input(Epilogue::bias);
    Value* aligned = backward.builder.align_to_axis(bias, backward.gradient(), channel_axis);
    backward.results[Epilogue::bias] =
        reshape_like(backward.builder, backward.sum_like(backward.gradient(), aligned), bias);
  }
}

void no_gradient(Backward& /*backward*/) {}

/// The operator is run on the elements' numbers, and so tells where each has gone. They are
/// float64, which every such operator takes.
void gradient_of_movement(Backward& backward) {
  constexpr ElementType int64 = ElementType::int64;
  Builder& builder = backward.builder;
  Value* data = backward.input(0);
  Value* one = builder.scalar(int64, 1);
  Value* end = backward.add("Add", {backward.add("Size", {data}), one});
  std::vector<Value*> inputs = backward.node.inputs;
  inputs[0] = builder.cast(number_elements(builder, data), ElementType::float64);
  for (Value*& input : inputs) {
    // A filler must have the data's type.
    if (input != nullptr && input->fact.type == data->fact.type) {
      input = builder.cast(input, ElementType::float64);
    }
  }
  Value* moved = backward.add(backward.node.op->name, inputs, backward.attributes());

  const auto flat = [&](Value* value) {
    return backward.add("Reshape", {value, builder.integers({-1})});
  };
  Value* zeros = backward.add("Expand", {backward.number(0, data), flat(end)});
  Value* sums = backward.add("ScatterElements",
                             {zeros, flat(builder.cast(moved, int64)), flat(backward.gradient())},
                             {{"reduction", std::string("add")}});
  backward.results[0] =
      reshape_like(builder, backward.add("Slice", {sums, flat(one), flat(end)}), data);
}

}  // namespace tenon
