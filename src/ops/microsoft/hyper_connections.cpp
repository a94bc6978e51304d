// Hyper-connections: a model keeps several residual streams, and mixes them before and after each
// block. The streams are [..., streams, width], or [..., streams * width] with `num_branches`.

#include "ops/attention/heads.h"
#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"

namespace tenon {
namespace {

struct Streams {
  Dims leading;
  Dim count;
  Dim width;
};

Streams streams_of(const Inference& inference) {
  const Dims& shape = inference.shape(0);
  const int64_t branches = inference.attributes.integer("num_branches", 0);
  if (inference.rank(0) < (branches == 0 ? 2 : 1)) {
    reject("its streams are {}, which has too few axes", inference.input(0).description());
  }
  if (branches == 0) {
    return {{shape.begin(), shape.end() - 2}, shape[shape.size() - 2], shape.back()};
  }
  return {{shape.begin(), shape.end() - 1}, branches, head_size_of(shape.back(), branches)};
}

/// An input in the type of the arithmetic, under a shape that may hold a -1.
View operand(const Lowering& lowering, size_t index, const Dims& shape) {
  const View wide =
      cast_view(lowering.recorder, lowering.input(index), working_type(lowering.output_type()));
  return lowering.call("Reshape", {wide, as_constants(shape).value()});
}

/// As [rows, streams, width or 1].
View by_stream(const Lowering& lowering, size_t index) {
  const Streams streams = streams_of(lowering.facts);
  return operand(lowering, index, {product(streams.leading), streams.count, -1});
}

void set_result(Lowering& lowering, const View& result) {
  const View narrow = cast_view(lowering.recorder, result, lowering.output_type());
  lowering.results = {lowering.call("Reshape", {narrow, lowering.output_shape()})};
}

void streams_shape(Inference& inference) {
  streams_of(inference);
  same_shape(inference);
}

void lower_norm(Lowering& lowering) {
  const View streams = by_stream(lowering, 0);
  const int64_t width = streams.shape[2];
  const View norm = lowering.call(
      "RMSNormalization", {streams, uniform_view(lowering.recorder, streams.type, {width}, 1)},
      {{"epsilon", lowering.attributes().real("epsilon", 1e-5F)}});
  set_result(lowering, lowering.facts.has(1)
                           ? lowering.call("Mul", {norm, operand(lowering, 1, {-1, width})})
                           : norm);
}

void pre_mix_shape(Inference& inference) {
  Streams streams = streams_of(inference);
  streams.leading.push_back(streams.width);
  inference.set_shape(streams.leading);
}

void lower_pre_mix(Lowering& lowering) {
  const float scale = lowering.attributes().real("reduction_scale", 1);
  const View weighed = lowering.recorder.map(
      {by_stream(lowering, 0), by_stream(lowering, 1)},
      [&](std::span<const Term> terms) { return terms[0] * terms[1] * scale; });
  set_result(lowering, lowering.call("ReduceSum", {weighed, Integers{1}}));
}

void lower_post_mix(Lowering& lowering) {
  View streams = by_stream(lowering, 0);
  const Shape shape = streams.shape;
  if (lowering.facts.has(3)) {
    const View mix = operand(lowering, 3, {shape[0], shape[1], shape[1]});
    streams = lowering.call("MatMul", {transpose_matrices(mix), streams});
  }
  set_result(lowering,
             lowering.recorder.map(
                 {streams, operand(lowering, 1, {shape[0], 1, shape[2]}), by_stream(lowering, 2)},
                 [](std::span<const Term> terms) { return terms[0] + terms[1] * terms[2]; }));
}

}  // namespace

constexpr auto hyper_connections_table = std::to_array<Operator>({
    {.name = "com.microsoft.BranchwiseRMSNorm",
     .max_inputs = 2,
     .attributes = "epsilon num_branches",
     .accepts = Accepts::floats,
     .shape = streams_shape,
     .lower = lower_norm},
    {.name = "com.microsoft.HyperConnectionPreMix",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "num_branches reduction_scale",
     .accepts = Accepts::floats,
     .shape = pre_mix_shape,
     .lower = lower_pre_mix},
    {.name = "com.microsoft.HyperConnectionPostMix",
     .min_inputs = 3,
     .max_inputs = 4,
     .attributes = "num_branches",
     .accepts = Accepts::floats,
     .shape = streams_shape,
     .lower = lower_post_mix},
});
extern constexpr OperatorTable hyper_connections_operators = hyper_connections_table;

}  // namespace tenon
