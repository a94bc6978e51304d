// SparseAttention: block-sparse attention with a cache.

#include "ops/microsoft/cached_attention.h"
#include "ops/operator.h"

namespace tenon {
namespace {

using namespace cached;

enum Input : std::uint8_t {
  block_rows = 5,
  block_columns,
  total_length,
  lengths,
  cosines,
  sines,
  input_count,
};

ElementType sparse_type(const Inference& inference) {
  const ElementType type = inference.input(query_input).type;
  require_types(inference,
                {key_input, value_input, past_key_input, past_value_input, cosines, sines}, type);
  require_types(inference, {block_rows, block_columns, total_length, lengths}, ElementType::int32);
  for (size_t index = past_key_input; index <= lengths; ++index) {
    inference.input(index);
  }
  const auto block_size = inference.attributes.required<int64_t>("sparse_block_size");
  if (block_size != 16 && block_size != 32 && block_size != 64 && block_size != 128) {
    reject("sparse_block_size is {}; it must be 16, 32, 64 or 128", block_size);
  }
  return type;
}

void sparse_shape(Inference& inference) {
  const Sizes sizes = sizes_of(inference);
  expect_shape(inference, block_rows, "block_row_indices", {any_size(), any_size()});
  const Dims& rows = inference.shape(block_rows);
  if (rows[0] == 0 || rows[1] == 0) {
    reject("block_row_indices is empty");
  }
  expect_shape(inference, block_columns, "block_col_indices", {rows[0], any_size()});
  require_count(inference, lengths, "key_total_sequence_lengths", sizes.batch);
  check_rotary(inference, cosines, sizes);
  set_shapes(inference, sizes, inference.shape(past_key_input)[2]);
}

void lower_sparse(Lowering& lowering) {
  CachedAttention step(lowering, lowering.facts.shape(past_key_input)[2].value());
  step.attention.block_size = lowering.attributes().required<int64_t>("sparse_block_size");
  step.operands.key_lengths = lowering.input(Input::lengths);
  step.operands.block_rows = lowering.input(Input::block_rows);
  step.operands.block_columns = lowering.input(Input::block_columns);
  if (lowering.attributes().flag("do_rotary") && step.operands.query.size() > 0) {
    step.rotate(Input::cosines, step.positions_from_lengths());
  }
  const int64_t covered = (step.operands.block_rows.shape[1] - 1) * step.attention.block_size;
  step.finish(std::min(covered, total_length_of(lowering.facts, Input::total_length).value()));
}

}  // namespace

constexpr auto sparse_attention_table = std::to_array<Operator>({
    {.name = "com.microsoft.SparseAttention",
     .max_inputs = Input::input_count,
     .max_outputs = 3,
     .attributes = "num_heads kv_num_heads scale sparse_block_size do_rotary rotary_interleaved",
     .accepts = Accepts::floats,
     .shape_inputs = 1U << Input::total_length,
     .traits = {.role = Role::gemm},
     .type = sparse_type,
     .shape = sparse_shape,
     .lower = lower_sparse},
});
extern constexpr OperatorTable sparse_attention_operators = sparse_attention_table;

}  // namespace tenon
