// LinearAttention. The columns of a state never meet, so a team of lanes takes one column through
// all the tokens, with no barrier. Its lanes share the rows, and hold them in registers.

#include "grid.cuh"
#include "linear_attention_parameters.h"

namespace tenon::cuda {

__device__ int team_member() {
  return threadIdx.x % column_lanes;
}

/// A lane's share of a column whose depth is at most `Depth`.
template <int Depth>
struct ColumnInRegisters {
  float cells[Depth / column_lanes];
  int depth;

  __device__ ColumnInRegisters(const LinearAttentionArguments& a, float* /*home*/)
      : depth(static_cast<int>(a.depth)) {}

  /// Calls visit(cell, row).
  template <typename Visitor>
  __device__ void for_each(Visitor visit) {
#pragma unroll
    for (int i = 0; i < Depth / column_lanes; ++i) {
      const int row = i * column_lanes + team_member();
      if (row < depth) {
        visit(cells[i], row);
      }
    }
  }
};

/// For any depth: the column stays where the last state will be.
struct ColumnInMemory {
  float* home;
  Index depth;
  Index stride;

  __device__ ColumnInMemory(const LinearAttentionArguments& a, float* home)
      : home(home), depth(a.depth), stride(a.columns) {}

  template <typename Visitor>
  __device__ void for_each(Visitor visit) {
    for (Index row = team_member(); row < depth; row += column_lanes) {
      visit(home[row * stride], row);
    }
  }
};

/// Only this team's lanes take part, since its neighbour in the warp may have no column.
__device__ float column_sum(float value) {
  const unsigned team = ((1U << column_lanes) - 1) << (lane() - team_member());
#pragma unroll
  for (int distance = column_lanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(team, value, distance);
  }
  return value;
}

template <typename Column>
__device__ void attend_column(const LinearAttentionArguments& a, Index batch, Index head,
                              Index column) {
  const Index state_size = a.depth * a.columns;
  const Index start = (batch * a.heads + head) * state_size + column;
  const Index key_head = head * a.key_heads / a.heads;
  const Index readers = a.output_heads / a.heads;
  const Index first_query_head = head * a.query_heads / a.heads;
  Column state(a, a.last_state + start);
  state.for_each([&](float& cell, Index row) { cell = a.first_state[start + row * a.columns]; });

  for (Index token = batch * a.tokens; token < (batch + 1) * a.tokens; ++token) {
    const Index own = token * a.heads + head;
    const float* key = a.key + (token * a.key_heads + key_head) * a.depth;
    float update = a.value[own * a.columns + column];
    if (a.gate != nullptr) {
      const float* gate = a.gate + own * a.gate_width;
      state.for_each([&](float& cell, Index row) { cell *= gate[a.gate_width == 1 ? 0 : row]; });
    }
    if (a.rate != nullptr) {
      float recalled = 0;
      state.for_each([&](float cell, Index row) { recalled += key[row] * cell; });
      update = a.rate[own] * (update - column_sum(recalled));
    }
    state.for_each([&](float& cell, Index row) { cell += key[row] * update; });
    for (Index reader = 0; reader < readers; ++reader) {
      const float* query = a.query + (token * a.query_heads + first_query_head + reader) * a.depth;
      float sum = 0;
      state.for_each([&](float cell, Index row) { sum += query[row] * cell; });
      sum = column_sum(sum);
      if (team_member() == 0) {
        a.output[(own * readers + reader) * a.columns + column] = a.scale * sum;
      }
    }
    if (a.all_states != nullptr) {
      float* kept = a.all_states + own * state_size + column;
      state.for_each([&](float cell, Index row) { kept[row * a.columns] = cell; });
    }
  }
  state.for_each([&](float cell, Index row) { a.last_state[start + row * a.columns] = cell; });
}

template <typename Column>
__device__ void attend(const LinearAttentionArguments& a) {
  constexpr int teams = linear_attention_threads / column_lanes;
  for (Index task = Index{blockIdx.x} * teams + threadIdx.x / column_lanes;
       task < a.batch * a.heads * a.columns; task += Index{gridDim.x} * teams) {
    const Index state = task / a.columns;
    attend_column<Column>(a, state / a.heads, state % a.heads, task % a.columns);
  }
}

extern "C" __global__ void attend_shallow(const __grid_constant__ LinearAttentionArguments a) {
  await_earlier_kernels();
  attend<ColumnInRegisters<shallow_depth>>(a);
}

extern "C" __global__ void attend_middle(const __grid_constant__ LinearAttentionArguments a) {
  await_earlier_kernels();
  attend<ColumnInRegisters<middle_depth>>(a);
}

extern "C" __global__ void attend_deep(const __grid_constant__ LinearAttentionArguments a) {
  await_earlier_kernels();
  attend<ColumnInRegisters<deep_depth>>(a);
}

extern "C" __global__ void attend_any(const __grid_constant__ LinearAttentionArguments a) {
  await_earlier_kernels();
  attend<ColumnInMemory>(a);
}

}  // namespace tenon::cuda
