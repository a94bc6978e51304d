#pragma once

// The arguments of recurrence.cu. The host and NVRTC both compile this file.
// primitives/recurrence.h says what they mean.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

/// In the order of GateFunction::Kind.
enum class GateKind : unsigned char {
  sigmoid,
  tanh,
  relu,
  affine,
  leaky_relu,
  thresholded_relu,
  scaled_tanh,
  hard_sigmoid,
  elu,
  softsign,
  softplus,
};

struct Gate {
  GateKind kind;
  float alpha;
  float beta;
};

/// Work that needs every unit of the phase before it. A step is one phase, except in a GRU that
/// resets its state: there `gru_gates` and then `gru_candidate`.
enum class Phase : unsigned char { plain, lstm, gru, gru_gates, gru_candidate };

/// How a kernel spreads its work: a team of lanes computes one unit of some sequences.
struct RecurrenceTiling {
  int threads;
  int lanes;
  int sequences;
};

constexpr RecurrenceTiling whole_tiling{512, 8, 1};
constexpr RecurrenceTiling narrow_tiling{128, 32, 1};
constexpr RecurrenceTiling wide_tiling{128, 8, 8};

struct RecurrentDirection {
  const void* gate_weights;
  const void* candidate_weights;
  Gate functions[3];
  bool reversed;
};

struct RecurrenceArguments {
  const void* projected;
  const int* lengths;
  const void* initial_hidden;
  const void* initial_cell;
  const void* peepholes;
  const void* candidate_bias;
  RecurrentDirection directions[2];
  void* all_hidden;
  /// Steps read one and write the other, so that the last step writes the first.
  void* hidden[2];
  void* cell;
  /// What `gru_gates` leaves for `gru_candidate`. Like the states, [directions, batch, units].
  void* update_gates;
  void* reset_states;

  Index steps;
  Index direction_count;
  Index batch;
  Index units;
  /// How many numbers of `projected` a direction has at each step.
  Index width;
  Index projected_strides[2];
  Index output_strides[3];
  float clip;
  Phase first_phase;
  bool couples_gates;
  /// Every row of the weights and the states starts on a multiple of 16 bytes.
  bool is_aligned;
  FaultChannel fault;
};

}  // namespace tenon::cuda
