#pragma once

#include <array>
#include <limits>
#include <vector>

#include "base/types.h"

namespace tenon {

/// The function that a recurrent cell applies to a gate.
struct GateFunction {
  enum class Kind : std::uint8_t {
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
  Kind kind = Kind::tanh;
  float alpha = 0;
  float beta = 0;

  double operator()(double x) const;
};

/// The part of a recurrent layer that must go step by step, with the equations and the order of
/// gates of ONNX's RNN, GRU and LSTM. Operands are row-major unless their line says otherwise.
///
/// A sequence that is shorter than `steps` has zeros as its later outputs, and is reversed from its
/// own end. Its final states are those after its last step. `steps` may be 0.
struct Recurrence {
  enum class Cell : std::uint8_t { plain, gru, lstm };

  struct Direction {
    bool reversed = false;
    /// What the equations call f, g and h.
    std::array<GateFunction, 3> functions{};
  };

  /// The inputs times their weights, plus the biases: [steps, batch, directions * gates * hidden].
  /// The first two axes have any strides.
  static constexpr size_t projected = 0;
  /// Optional: int32 [batch]. A length outside 0 to `steps` is an error.
  static constexpr size_t lengths = 1;
  /// Optional: [directions, batch, hidden].
  static constexpr size_t initial_hidden = 2;
  static constexpr size_t initial_cell = 3;
  /// Optional, for an LSTM: [directions, 3 * hidden].
  static constexpr size_t peepholes = 4;
  /// Optional, for a GRU: [directions, hidden]. It is added to the matmul with the candidate's
  /// weights.
  static constexpr size_t candidate_bias = 5;
  /// [gates * hidden, hidden], perhaps packed as a transposed right matrix. For a GRU, the last of
  /// the gates has a matrix of its own.
  static constexpr size_t gate_weights(size_t direction) { return 6 + 2 * direction; }
  static constexpr size_t candidate_weights(size_t direction) { return 7 + 2 * direction; }

  /// The outputs: [steps, directions, batch, hidden], with any strides but the last, and then the
  /// final states, which are shaped like the initial ones. Only an LSTM has the last.
  static constexpr size_t all_hidden = 0;
  static constexpr size_t final_hidden = 1;
  static constexpr size_t final_cell = 2;

  Cell cell = Cell::plain;
  std::vector<Direction> directions{};
  /// Bounds the magnitude of every gate before its function.
  float clip = std::numeric_limits<float>::infinity();
  /// For an LSTM: the forget gate is 1 less the input gate.
  bool couples_gates = false;
  /// For a GRU: the reset gate scales the matmul with the candidate's weights, not the state.
  bool linear_before_reset = false;

  int64_t gates() const { return std::array{1, 3, 4}[static_cast<size_t>(cell)]; }
};

/// The length of each of `batch` sequences. `lengths` may be null. Throws if one is out of range.
std::vector<int64_t> sequence_lengths(const std::int32_t* lengths, int64_t batch, int64_t steps);

}  // namespace tenon
