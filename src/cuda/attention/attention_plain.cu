// Attention for any float type, head size and GPU, with a warp for each query.

#include "cuda/attention/one_query.cuh"

namespace tenon::cuda {

/// Runs before `attend`: a warp for each new row.
extern "C" __global__ void append(const __grid_constant__ AttentionArguments a) {
  pdl_wait_then_launch();
  const int key_heads = a.heads / a.group;
  for (Index row = warp_index(); row < Index{a.batches} * key_heads * a.queries;
       row += warp_count()) {
    const int query = row % a.queries;
    const int head = row / a.queries % key_heads;
    const int batch = row / a.queries / key_heads;
    const Sequence sequence = sequence_of(a, batch);
    const int position = sequence.first_position + query;
    for (int i = lane(); query < sequence.queries && i < a.head_size; i += warp_threads) {
      row_of(a.key, batch, head, position)[i] = row_of(a.new_key, batch, head, query)[i];
    }
    for (int i = lane(); query < sequence.queries && i < a.value_head_size; i += warp_threads) {
      row_of(a.value, batch, head, position)[i] = row_of(a.new_value, batch, head, query)[i];
    }
  }
}

extern "C" __global__ void attend(const __grid_constant__ AttentionArguments a) {
  pdl_wait_then_launch();
  const int parts = (a.value_head_size + attention_columns - 1) / attention_columns;
  const Index tasks = Index{a.batches} * a.heads * a.queries * parts;
  for (Index task = warp_index(); task < tasks; task += warp_count()) {
    const Index row = task / parts;
    const int column = task % parts * attention_columns;
    attend_row(a, row / a.queries / a.heads, row / a.queries % a.heads, row % a.queries, column,
               min(column + attention_columns, a.value_head_size));
  }
}

}  // namespace tenon::cuda
