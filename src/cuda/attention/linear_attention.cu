// LinearAttention. The columns of a state never meet, so a team of lanes takes one column through
// all the tokens, with no barrier. Its lanes share the rows, and hold them in registers.

#include "cuda/attention/linear_attention_parameters.h"
#include "cuda/tiles/grid.cuh"

namespace tenon::cuda {

__device__ int team_member() {
  return threadIdx.x % column_lanes;
}

template <typename Slot>
__device__ Slot row_of(Slot slot) {
  return slot * column_lanes + team_member();
}

/// A lane's share of a column whose head size is at most `HeadSize`.
template <int HeadSize>
struct ColumnInRegisters {
  static constexpr int slots = HeadSize / column_lanes;
  /// The lane's share of a key, a query or a gate, by slot.
  struct Vector {
    float numbers[slots];

    __device__ float operator[](int slot) const { return numbers[slot]; }
  };

  float cells[slots];
  int head_size;

  __device__ ColumnInRegisters(const LinearAttentionArguments& a, float* /*home*/)
      : head_size(static_cast<int>(a.head_size)) {}

  /// Calls visit(cell, slot).
  template <typename Visitor>
  __device__ void for_each(Visitor visit) {
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) {
      if (row_of(slot) < head_size) {
        visit(cells[slot], slot);
      }
    }
  }

  __device__ Vector vector_at(const float* start, int step) {
    Vector vector{};
    for_each([&](float /*cell*/, int slot) { vector.numbers[slot] = start[row_of(slot) * step]; });
    return vector;
  }
};

/// For any head size: the column stays where the last state will be.
struct ColumnInMemory {
  struct Vector {
    const float* start;
    int step;

    __device__ float operator[](Index slot) const { return start[row_of(slot) * step]; }
  };

  float* home;
  Index head_size;
  Index stride;

  __device__ ColumnInMemory(const LinearAttentionArguments& a, float* home)
      : home(home), head_size(a.head_size), stride(a.columns) {}

  template <typename Visitor>
  __device__ void for_each(Visitor visit) {
    for (Index slot = 0; row_of(slot) < head_size; ++slot) {
      visit(home[row_of(slot) * stride], slot);
    }
  }

  __device__ Vector vector_at(const float* start, int step) { return {start, step}; }
};

/// What one token brings to a column. The query is that of the state's first reader.
template <typename Vector>
struct Token {
  Vector key;
  Vector query;
  Vector gate;
  float value;
  float rate;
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
  const Index state_size = a.head_size * a.columns;
  const Index start = (batch * a.heads + head) * state_size + column;
  const Index key_head = head * a.key_heads / a.heads;
  const Index readers = a.output_heads / a.heads;
  const Index first_query_head = head * a.query_heads / a.heads;
  Column state(a, a.last_state + start);
  const auto query_at = [&](Index token, Index reader) {
    return state.vector_at(
        a.query + (token * a.query_heads + first_query_head + reader) * a.head_size, 1);
  };
  const auto fetch = [&](Index token) {
    const Index own = token * a.heads + head;
    Token<typename Column::Vector> fetched{};
    fetched.key = state.vector_at(a.key + (token * a.key_heads + key_head) * a.head_size, 1);
    fetched.query = query_at(token, 0);
    if (a.gate != nullptr) {
      fetched.gate = state.vector_at(a.gate + own * a.gate_width, a.gate_width == 1 ? 0 : 1);
    }
    fetched.value = a.value[own * a.columns + column];
    fetched.rate = a.rate == nullptr ? 0 : a.rate[own];
    return fetched;
  };
  const auto times_state = [&](const typename Column::Vector& vector) {
    float sum = 0;
    state.for_each([&](float cell, auto slot) { sum += vector[slot] * cell; });
    return column_sum(sum);
  };
  const auto keep_state = [&](float* target) {
    state.for_each([&](float cell, auto slot) { target[row_of(slot) * a.columns] = cell; });
  };

  state.for_each(
      [&](float& cell, auto slot) { cell = a.first_state[start + row_of(slot) * a.columns]; });
  const Index end = (batch + 1) * a.tokens;
  // Each token is fetched while the one before it is worked on.
  auto next = fetch(batch * a.tokens);
  for (Index token = batch * a.tokens; token < end; ++token) {
    const auto now = next;
    next = fetch(min(token + 1, end - 1));
    if (a.gate != nullptr) {
      state.for_each([&](float& cell, auto slot) { cell *= now.gate[slot]; });
    }
    const float update =
        a.rate == nullptr ? now.value : now.rate * (now.value - times_state(now.key));
    state.for_each([&](float& cell, auto slot) { cell += now.key[slot] * update; });
    const Index own = token * a.heads + head;
    for (Index reader = 0; reader < readers; ++reader) {
      const float sum = times_state(reader == 0 ? now.query : query_at(token, reader));
      if (team_member() == 0) {
        a.output[(own * readers + reader) * a.columns + column] = a.scale * sum;
      }
    }
    if (a.all_states != nullptr) {
      keep_state(a.all_states + own * state_size + column);
    }
  }
  keep_state(a.last_state + start);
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
  pdl_wait_then_launch();
  attend<ColumnInRegisters<shallow_head_size>>(a);
}

extern "C" __global__ void attend_middle(const __grid_constant__ LinearAttentionArguments a) {
  pdl_wait_then_launch();
  attend<ColumnInRegisters<middle_head_size>>(a);
}

extern "C" __global__ void attend_deep(const __grid_constant__ LinearAttentionArguments a) {
  pdl_wait_then_launch();
  attend<ColumnInRegisters<deep_head_size>>(a);
}

extern "C" __global__ void attend_any(const __grid_constant__ LinearAttentionArguments a) {
  pdl_wait_then_launch();
  attend<ColumnInMemory>(a);
}

}  // namespace tenon::cuda
