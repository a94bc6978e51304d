// TensorScatter: writes a run of tokens into a cache, at a place of its own for each row of the
// batch.

#include "base/text/text.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"

namespace tenon {
namespace {

enum Input : std::uint8_t { cache, update, write_indices };

bool is_circular(const Attributes& attributes) {
  const std::string mode = attributes.text("mode", "linear");
  if (mode != "linear" && mode != "circular") {
    reject("mode is {}; it must be linear or circular", in_quotes(mode));
  }
  return mode == "circular";
}

ElementType cache_type(const Inference& inference) {
  is_circular(inference.attributes);
  expect_one_type(inference, {cache, update});
  expect_indices(inference, write_indices, "write_indices");
  return inference.input(cache).type;
}

int64_t token_axis(const Inference& inference) {
  const int64_t axis =
      resolve_axis(inference.attributes.integer("axis", -2), inference.rank(cache));
  if (axis == 0) {
    reject("its axis must not be the first, which is the batch");
  }
  return axis;
}

void cache_shape(Inference& inference) {
  const int64_t axis = token_axis(inference);
  Dims shape = inference.shape(cache);
  const Dim capacity = std::exchange(shape[axis], any_size());
  expect_shape(inference, update, "the update", shape);
  expect_shape(inference, write_indices, "write_indices", {shape[0]});
  const Dim spare = capacity - inference.shape(update)[axis];
  if (spare.is_constant() && spare.value() < 0) {
    reject("the update {} is longer than the cache {}", inference.input(update).description(),
           inference.input(cache).description());
  }
  same_shape(inference);
}

void lower_tensor_scatter(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const int64_t axis = token_axis(lowering.facts);
  const View past = lowering.input(cache);
  const View fresh = lowering.input(update);
  const int64_t tokens = fresh.shape[axis];
  if (!lowering.facts.has(write_indices)) {
    const View kept = slice(past, axis, tokens, past.shape[axis] - tokens);
    lowering.results = {lowering.call("Concat", {fresh, kept}, {{"axis", axis}})};
    return;
  }
  Shape by_row(past.rank(), 1);
  by_row[0] = past.shape[0];
  const View starts = recorder.reshape(
      cast_view(recorder, lowering.input(write_indices), ElementType::int64), by_row);
  View places = lowering.call("Add", {starts, recorder.iota(tokens, axis, past.rank())});
  if (is_circular(lowering.attributes())) {
    places = lowering.call("Mod", {places, Integers{past.shape[axis]}});
  }
  lowering.results = {lowering.call(
      "ScatterElements", {past, broadcast_to(places, fresh.shape), fresh}, {{"axis", axis}})};
}

}  // namespace

constexpr auto tensor_scatter_table = std::to_array<Operator>({
    {.name = "TensorScatter",
     .min_inputs = 2,
     .max_inputs = 3,
     .attributes = "axis mode",
     .traits = {.role = Role::movement},
     .type = cache_type,
     .shape = cache_shape,
     .lower = lower_tensor_scatter},
});
extern constexpr OperatorTable tensor_scatter_operators = tensor_scatter_table;

}  // namespace tenon
