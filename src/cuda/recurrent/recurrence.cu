// Recurrence, in float32 or float64. A team of lanes multiplies the state by the weights of all the
// gates of one unit, and one of its lanes then finishes that unit.
//
// A step needs all of the step before. With small weights one block takes a sequence from start to
// end. Otherwise each step is a launch over the whole GPU.

#include "cuda/recurrent/recurrence_parameters.h"
#include "cuda/tiles/fault.cuh"
#include "cuda/tiles/grid.cuh"
#include "cuda/tiles/neighbours.cuh"

namespace tenon::cuda {

constexpr int most_gates = 4;

/// NaN stays NaN.
__device__ Number clamped(Number x, Number low, Number high) {
  return op_minimum(op_maximum(x, low), high);
}

__device__ __noinline__ Number evaluate_rare(Gate gate, Number x) {
  switch (gate.kind) {
    case GateKind::relu:
      return x < 0 ? 0 : x;
    case GateKind::affine:
      return gate.alpha * x + gate.beta;
    case GateKind::leaky_relu:
      return x < 0 ? gate.alpha * x : x;
    case GateKind::thresholded_relu:
      return x < gate.alpha ? 0 : x;
    case GateKind::scaled_tanh:
      return gate.alpha * tanh(gate.beta * x);
    case GateKind::hard_sigmoid:
      return clamped(gate.alpha * x + gate.beta, 0, 1);
    case GateKind::elu:
      return x < 0 ? gate.alpha * expm1(x) : x;
    case GateKind::softsign:
      return x / (1 + fabs(x));
    default:
      return fmax(x, Number{0}) + log1p(exp(-fabs(x)));
  }
}

__device__ Number evaluate(Gate gate, Number x) {
  if (gate.kind == GateKind::sigmoid) {
    return op_sigmoid(x);
  }
  return gate.kind == GateKind::tanh ? tanh(x) : evaluate_rare(gate, x);
}

/// An input that is left out reads as zeros.
__device__ Number read_optional(const void* memory, Index offset) {
  return memory == nullptr ? 0 : read(memory, offset);
}

/// One unit of one sequence at one step. It reads its operands before the products are taken, so
/// that the two waits overlap.
class Unit {
 public:
  __device__ Unit(const RecurrenceArguments& a, Index step, Index direction, Index sequence,
                  Index unit)
      : a_(a),
        direction_(direction),
        unit_(unit),
        state_((direction * a.batch + sequence) * a.units + unit),
        next_hidden_(a.hidden[(a.steps - step - 1) % 2]) {
    // A length that is out of range has been reported.
    const Index length = a.lengths == nullptr ? a.steps : min(Index{a.lengths[sequence]}, a.steps);
    has_ended_ = step >= length;
    const Index time = a.directions[direction].reversed && !has_ended_ ? length - 1 - step : step;
    output_ = time * a.output_strides[0] + direction * a.output_strides[1] +
              sequence * a.output_strides[2] + unit;
    const Index start =
        time * a.projected_strides[0] + sequence * a.projected_strides[1] + direction * a.width;
#pragma unroll
    for (int gate = 0; gate < most_gates; ++gate) {
      const Index column = gate * a.units + unit;
      projected_[gate] = column < a.width ? read(a.projected, start + column) : 0;
    }
    hidden_ = read(a.hidden[(a.steps - step) % 2], state_);
    cell_ = read_optional(a.cell, state_);
  }

  __device__ void finish(Phase phase, const Number (&products)[most_gates]) const {
    if (phase == Phase::gru_gates) {
      write(a_.update_gates, state_, activate(0, projected_[0] + products[0]));
      write(a_.reset_states, state_, activate(0, projected_[1] + products[1]) * hidden_);
      return;
    }
    const Number hidden = has_ended_ ? hidden_ : next_hidden(phase, products);
    write(next_hidden_, state_, hidden);
    write(a_.all_hidden, output_, has_ended_ ? 0 : hidden);
  }

 private:
  __device__ Number activate(int function, Number x) const {
    return evaluate(a_.directions[direction_].functions[function], clamped(x, -a_.clip, a_.clip));
  }

  __device__ Number next_hidden(Phase phase, const Number (&products)[most_gates]) const {
    if (phase == Phase::plain) {
      return activate(0, projected_[0] + products[0]);
    }
    if (phase == Phase::lstm) {
      return advance_lstm(products);
    }
    const bool is_whole = phase == Phase::gru;
    const Number update =
        is_whole ? activate(0, projected_[0] + products[0]) : read(a_.update_gates, state_);
    const Number reset = is_whole ? activate(0, projected_[1] + products[1]) : 1;
    const Number product = (is_whole ? products[2] : products[0]) +
                           read_optional(a_.candidate_bias, direction_ * a_.units + unit_);
    return (1 - update) * activate(1, projected_[2] + reset * product) + update * hidden_;
  }

  /// Also writes the new cell state.
  __device__ Number advance_lstm(const Number (&products)[most_gates]) const {
    const auto gate = [&](int which, Number cell) {
      const Index place = (3 * direction_ + which) * a_.units + unit_;
      const Number peephole = a_.peepholes == nullptr ? 0 : read(a_.peepholes, place) * cell;
      return activate(0, projected_[which] + products[which] + peephole);
    };
    const Number input = gate(0, cell_);
    const Number forget = a_.couples_gates ? 1 - input : gate(2, cell_);
    const Number cell = forget * cell_ + input * activate(1, projected_[3] + products[3]);
    write(a_.cell, state_, cell);
    return gate(1, cell) * evaluate(a_.directions[direction_].functions[2], cell);
  }

  const RecurrenceArguments& a_;
  Index direction_;
  Index unit_;
  Index state_;
  void* next_hidden_;
  Index output_;
  bool has_ended_;
  Number projected_[most_gates];
  Number hidden_;
  Number cell_;
};

/// The weights that a phase multiplies by for one gate of a unit. Null if it has no such gate.
__device__ const Element* weights_of(const RecurrenceArguments& a, Phase phase, Index direction,
                                     int gate, Index unit) {
  const RecurrentDirection& own = a.directions[direction];
  if ((phase == Phase::gru && gate == 2) || (phase == Phase::gru_candidate && gate == 0)) {
    return static_cast<const Element*>(own.candidate_weights) + unit * a.units;
  }
  const bool has_two = phase == Phase::gru || phase == Phase::gru_gates;
  const bool exists = gate == 0 || phase == Phase::lstm || (has_two && gate == 1);
  return exists ? static_cast<const Element*>(own.gate_weights) + (gate * a.units + unit) * a.units
                : nullptr;
}

/// This lane's share of the products of each state with each gate's weights.
template <int Lanes, int Width, int Sequences>
__device__ void add_products(Number (&sums)[Sequences][most_gates],
                             const Element* (&states)[Sequences],
                             const Element* (&weights)[most_gates], Index units) {
#pragma unroll 2
  for (Index k = threadIdx.x % Lanes * Width; k < units; k += Lanes * Width) {
    Neighbours<Width> factors[most_gates] = {};
#pragma unroll
    for (int gate = 0; gate < most_gates; ++gate) {
      if (weights[gate] != nullptr) {
        factors[gate] = neighbours_at<Width>(weights[gate] + k);
      }
    }
#pragma unroll
    for (int sequence = 0; sequence < Sequences; ++sequence) {
      const Neighbours<Width> state = neighbours_at<Width>(states[sequence] + k);
#pragma unroll
      for (int i = 0; i < most_gates * Width; ++i) {
        sums[sequence][i / Width] += state[i % Width] * factors[i / Width][i % Width];
      }
    }
  }
}

/// The block computes a unit with each team, for the sequences from `first_sequence` on. What lies
/// beyond the last unit or sequence repeats it, and is not written.
template <int Lanes, int Sequences>
__device__ void compute_units(const RecurrenceArguments& a, Index step, Phase phase,
                              Index direction, Index first_sequence, Index first_unit) {
  static_assert(Sequences <= Lanes, "each sequence is finished by a lane of its own");
  const int member = threadIdx.x % Lanes;
  const Index own_unit = first_unit + threadIdx.x / Lanes;
  const Index unit = min(own_unit, a.units - 1);
  const Unit own(a, step, direction, min(first_sequence + member % Sequences, a.batch - 1), unit);

  const void* source =
      phase == Phase::gru_candidate ? a.reset_states : a.hidden[(a.steps - step) % 2];
  const Element* states[Sequences];
#pragma unroll
  for (int sequence = 0; sequence < Sequences; ++sequence) {
    const Index row = direction * a.batch + min(first_sequence + sequence, a.batch - 1);
    states[sequence] = static_cast<const Element*>(source) + row * a.units;
  }
  const Element* weights[most_gates];
#pragma unroll
  for (int gate = 0; gate < most_gates; ++gate) {
    weights[gate] = weights_of(a, phase, direction, gate, unit);
  }
  Number sums[Sequences][most_gates] = {};
  if (a.is_aligned) {
    add_products<Lanes, widest_load>(sums, states, weights, a.units);
  } else {
    add_products<Lanes, 1>(sums, states, weights, a.units);
  }

  Number products[most_gates] = {};
#pragma unroll
  for (int i = 0; i < Sequences * most_gates; ++i) {
    const Number sum = team_sum<Lanes>(sums[i / most_gates][i % most_gates]);
    products[i % most_gates] = member == i / most_gates ? sum : products[i % most_gates];
  }
  if (member < Sequences && first_sequence + member < a.batch && own_unit < a.units) {
    own.finish(phase, products);
  }
}

/// Sets the states, and checks the lengths.
extern "C" __global__ void start(const __grid_constant__ RecurrenceArguments a) {
  pdl_wait_then_launch();
  for (Index i = thread_index(); i < a.direction_count * a.batch * a.units; i += thread_count()) {
    write(a.hidden[a.steps % 2], i, read_optional(a.initial_hidden, i));
    if (a.cell != nullptr) {
      write(a.cell, i, read_optional(a.initial_cell, i));
    }
    if (a.lengths != nullptr && i < a.batch && (a.lengths[i] < 0 || a.lengths[i] > a.steps)) {
      report(a.fault, FaultKind::sequence_length, a.lengths[i], a.steps);
    }
  }
}

extern "C" __global__ __launch_bounds__(whole_tiling.threads) void run_whole(
    const __grid_constant__ RecurrenceArguments a) {
  pdl_wait_then_launch();
  constexpr int teams = whole_tiling.threads / whole_tiling.lanes;
  const int phases = a.first_phase == Phase::gru_gates ? 2 : 1;
  for (Index task = blockIdx.x; task < a.direction_count * a.batch; task += gridDim.x) {
    const Index direction = task / a.batch;
    const Index sequence = task % a.batch;
    for (Index step = 0; step < a.steps; ++step) {
      for (int number = 0; number < phases; ++number) {
        const Phase phase = number == 0 ? a.first_phase : Phase::gru_candidate;
        for (Index unit = 0; unit < a.units; unit += teams) {
          compute_units<whole_tiling.lanes, 1>(a, step, phase, direction, sequence, unit);
        }
        __syncthreads();
      }
    }
  }
}

template <int Threads, int Lanes, int Sequences>
__device__ void run_phase(const RecurrenceArguments& a, Index step, Phase phase) {
  constexpr int teams = Threads / Lanes;
  const Index unit_tiles = (a.units + teams - 1) / teams;
  const Index batch_tiles = (a.batch + Sequences - 1) / Sequences;
  for (Index task = blockIdx.x; task < a.direction_count * batch_tiles * unit_tiles;
       task += gridDim.x) {
    const Index tile = task / unit_tiles;
    compute_units<Lanes, Sequences>(a, step, phase, tile / batch_tiles,
                                    tile % batch_tiles * Sequences, task % unit_tiles * teams);
  }
}

extern "C" __global__ __launch_bounds__(narrow_tiling.threads) void run_narrow(
    const __grid_constant__ RecurrenceArguments a, Index step, Phase phase) {
  pdl_wait_then_launch();
  run_phase<narrow_tiling.threads, narrow_tiling.lanes, narrow_tiling.sequences>(a, step, phase);
}

extern "C" __global__ __launch_bounds__(wide_tiling.threads) void run_wide(
    const __grid_constant__ RecurrenceArguments a, Index step, Phase phase) {
  pdl_wait_then_launch();
  run_phase<wide_tiling.threads, wide_tiling.lanes, wide_tiling.sequences>(a, step, phase);
}

}  // namespace tenon::cuda
