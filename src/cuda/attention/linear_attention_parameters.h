#pragma once

// The arguments of linear_attention.cu. The host and NVRTC both compile this file.
// primitives/linear_attention.h says what they mean.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

/// How many lanes share a column of a state.
constexpr int column_lanes = 16;
constexpr int linear_attention_threads = 128;
/// The greatest depths of the kernels that hold their states in registers.
constexpr int shallow_head_size = 64;
constexpr int middle_head_size = 128;
constexpr int deep_head_size = 256;

struct LinearAttentionArguments {
  const float* query;
  const float* key;
  const float* value;
  const float* first_state;
  const float* gate;
  const float* rate;
  float* output;
  float* last_state;
  float* all_states;
  Index batch;
  Index tokens;
  Index heads;
  Index query_heads;
  Index key_heads;
  Index output_heads;
  Index head_size;
  Index columns;
  Index gate_width;
  float scale;
};

}  // namespace tenon::cuda
