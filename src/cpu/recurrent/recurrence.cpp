// Recurrence. Each step multiplies the whole batch's states by the packed weights, and then works
// out each sequence's gates with the row kernels while they are still in the cache.

#include "cpu/device/steps.h"
#include "cpu/gemm/gemm.h"

namespace tenon::cpu {
namespace {

using Cell = Recurrence::Cell;

/// One direction's scratch memory. All but the weights have a row for each sequence.
struct Pieces {
  ScratchLayout::Piece gates;
  /// For a GRU: the state after the reset gate, and the matmul with the candidate's weights.
  ScratchLayout::Piece reset_state;
  ScratchLayout::Piece candidate;
  ScratchLayout::Piece spare;
  /// For weights that are no constant, and so are packed in each run.
  ScratchLayout::Piece gate_weights;
  ScratchLayout::Piece candidate_weights;
};

struct Prepared {
  const Machine& machine;
  const Recurrence& recurrence;
  const Operation& operation;
  int64_t batch;
  int64_t size;
  /// How many columns the first matmul has.
  int64_t columns;
  Gemm gate_product;
  Gemm candidate_product;
  Pieces pieces;
};

/// One direction of one run. The states live in the outputs for the final ones.
class Walk {
 public:
  Walk(const Prepared& prepared, const Launch& launch, int direction)
      : prepared_(prepared),
        recurrence_(prepared.recurrence),
        kernels_(prepared.machine.kernels),
        launch_(launch),
        direction_(direction),
        size_(prepared.size),
        hidden_(start_state(Recurrence::initial_hidden, Recurrence::final_hidden)),
        memory_(start_state(Recurrence::initial_cell, Recurrence::final_cell)),
        gate_weights_(packed(Recurrence::gate_weights(direction), prepared.pieces.gate_weights)),
        candidate_weights_(
            packed(Recurrence::candidate_weights(direction), prepared.pieces.candidate_weights)) {}

  void run(const std::vector<int64_t>& lengths) {
    const int64_t longest = std::ranges::max(lengths);
    InterruptionPoll poll;
    for (int64_t step = 0; step < longest; ++step) {
      poll.count(prepared_.batch * prepared_.columns * size_ / kernels_.lanes + 100);
      backwards_ = step % 2 == 1;
      run_step(lengths, step);
    }
    for (int64_t row = 0; row < prepared_.batch; ++row) {
      for (int64_t time = lengths[row]; time < prepared_.operation.output().shape[0]; ++time) {
        std::fill_n(output(time, row), size_, 0.0F);
      }
    }
  }

 private:
  float* start_state(size_t initial, size_t final) const {
    if (!prepared_.operation.outputs[final].is_present()) {
      return nullptr;
    }
    const int64_t count = prepared_.batch * size_;
    float* state = launch_.addresses.output<float>(final) + direction_ * count;
    if (const auto* given = launch_.addresses.input<float>(initial); given != nullptr) {
      std::copy_n(given + direction_ * count, count, state);
    } else {
      std::fill_n(state, count, 0.0F);
    }
    return state;
  }

  const float* packed(size_t input, const ScratchLayout::Piece& piece) const {
    const Layout& layout = prepared_.operation.inputs[input];
    const auto* given = launch_.addresses.input<float>(input);
    if (!layout.is_present() || layout.packing != unpacked) {
      return given;
    }
    pack_matrix(kernels_, {given, size_, layout.shape[0], 1, size_}, scratch(piece));
    return scratch(piece);
  }

  float* scratch(const ScratchLayout::Piece& piece) const { return piece.in(launch_, direction_); }
  float* gates(int64_t row) const {
    return scratch(prepared_.pieces.gates) + row * prepared_.columns;
  }

  /// This direction's part of an optional input of `count` floats for each.
  const float* parameter(size_t input, int64_t count) const {
    const auto* all = launch_.addresses.input<float>(input);
    return all == nullptr ? nullptr : all + direction_ * count;
  }

  const float* projected(int64_t time, int64_t row) const {
    const Layout& layout = prepared_.operation.inputs[Recurrence::projected];
    return parameter(Recurrence::projected, recurrence_.gates() * size_) +
           time * layout.strides[0] + row * layout.strides[1];
  }

  float* output(int64_t time, int64_t row) const {
    const Shape& strides = prepared_.operation.output().strides;
    return launch_.addresses.output<float>() + time * strides[0] + direction_ * strides[1] +
           row * strides[2];
  }

  void multiply(const Gemm& gemm, const float* states, const float* weights, const float* bias,
                Block<float> result) const {
    const auto locate_rows = [&](int64_t, int64_t first_row, std::span<const float*> rows) {
      for (const float*& row : rows) {
        row = states + first_row++ * size_;
      }
    };
    gemm.run({.locate_rows = locate_rows,
              .packed = weights,
              .output = result,
              .bias = bias,
              .backwards = backwards_});
  }

  void combine(Opcode opcode, const float* left, const float* right, float* result) const {
    kernels_.binary(opcode, left, right, result, size_);
  }

  void apply_function(size_t which, const float* values, float* results, int64_t count) const {
    const GateFunction& function = recurrence_.directions[direction_].functions[which];
    if (function.kind == GateFunction::Kind::sigmoid) {
      kernels_.unary(Opcode::sigmoid, {values}, {results}, 1, count);
    } else if (function.kind == GateFunction::Kind::tanh) {
      kernels_.unary(Opcode::tanh, {values}, {results}, 1, count);
    } else {
      std::transform(values, values + count, results,
                     [&](float x) { return static_cast<float>(function(x)); });
    }
  }

  void activate(size_t which, float* values, int64_t count) const {
    const float clip = recurrence_.clip;
    if (clip != Recurrence().clip) {
      std::transform(values, values + count, values,
                     [&](float x) { return std::clamp(x, -clip, clip); });
    }
    apply_function(which, values, values, count);
  }

  void finish_lstm(int64_t row) const {
    float* input = gates(row);
    float* output = input + size_;
    float* forget = output + size_;
    float* candidate = forget + size_;
    float* memory = memory_ + row * size_;
    float* spare = scratch(prepared_.pieces.spare) + row * size_;
    const float* peepholes = parameter(Recurrence::peepholes, 3 * size_);
    const auto open = [&](float* gate) {
      if (peepholes != nullptr) {
        combine(Opcode::multiply, peepholes + (gate - input), memory, spare);
        combine(Opcode::add, gate, spare, gate);
      }
      activate(0, gate, size_);
    };
    open(input);
    if (recurrence_.couples_gates) {
      std::transform(input, input + size_, forget, [](float x) { return 1 - x; });
    } else {
      open(forget);
    }
    activate(1, candidate, size_);
    combine(Opcode::multiply, input, candidate, candidate);
    combine(Opcode::multiply, forget, memory, memory);
    combine(Opcode::add, memory, candidate, memory);
    open(output);
    apply_function(2, memory, spare, size_);
    combine(Opcode::multiply, output, spare, hidden_ + row * size_);
  }

  /// candidate + update * (state - candidate).
  void finish_gru(int64_t time, int64_t row) const {
    const float* update = gates(row);
    float* candidate = scratch(prepared_.pieces.candidate) + row * size_;
    float* hidden = hidden_ + row * size_;
    if (recurrence_.linear_before_reset) {
      combine(Opcode::multiply, update + size_, candidate, candidate);
    }
    combine(Opcode::add, candidate, projected(time, row) + 2 * size_, candidate);
    activate(1, candidate, size_);
    combine(Opcode::subtract, hidden, candidate, hidden);
    combine(Opcode::multiply, hidden, update, hidden);
    combine(Opcode::add, hidden, candidate, hidden);
  }

  /// Calls work(time, row) for each sequence that has not ended.
  void for_each_row(const std::vector<int64_t>& lengths, int64_t step,
                    FunctionRef<void(int64_t, int64_t)> work) const {
    const bool reversed = recurrence_.directions[direction_].reversed;
    const auto cycles = static_cast<double>(2 * prepared_.columns);
    prepared_.machine.for_ranges(prepared_.batch, cycles, [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        if (step < lengths[row]) {
          work(reversed ? lengths[row] - 1 - step : step, row);
        }
      }
    });
  }

  void open_gru(const std::vector<int64_t>& lengths, int64_t step) const {
    float* reset_state = scratch(prepared_.pieces.reset_state);
    if (step == 0) {
      // Sequences without steps are multiplied too, and must not bring in slow subnormals.
      std::fill_n(reset_state, prepared_.batch * size_, 0.0F);
    }
    for_each_row(lengths, step, [&](int64_t time, int64_t row) {
      kernels_.binary(Opcode::add, gates(row), projected(time, row), gates(row), 2 * size_);
      activate(0, gates(row), 2 * size_);
      if (!recurrence_.linear_before_reset) {
        combine(Opcode::multiply, gates(row) + size_, hidden_ + row * size_,
                reset_state + row * size_);
      }
    });
    multiply(prepared_.candidate_product, recurrence_.linear_before_reset ? hidden_ : reset_state,
             candidate_weights_, parameter(Recurrence::candidate_bias, size_),
             {scratch(prepared_.pieces.candidate), size_});
  }

  void run_step(const std::vector<int64_t>& lengths, int64_t step) const {
    multiply(prepared_.gate_product, hidden_, gate_weights_, nullptr,
             {gates(0), prepared_.columns});
    if (recurrence_.cell == Cell::gru) {
      open_gru(lengths, step);
    }
    for_each_row(lengths, step, [&](int64_t time, int64_t row) {
      float* hidden = hidden_ + row * size_;
      if (recurrence_.cell == Cell::gru) {
        finish_gru(time, row);
      } else if (recurrence_.cell == Cell::lstm) {
        kernels_.binary(Opcode::add, gates(row), projected(time, row), gates(row), 4 * size_);
        finish_lstm(row);
      } else {
        combine(Opcode::add, gates(row), projected(time, row), hidden);
        activate(0, hidden, size_);
      }
      std::copy_n(hidden, size_, output(time, row));
    });
  }

  const Prepared& prepared_;
  const Recurrence& recurrence_;
  const Kernels& kernels_;
  const Launch& launch_;
  int direction_;
  int64_t size_;
  float* hidden_;
  float* memory_;
  const float* gate_weights_;
  const float* candidate_weights_;
  bool backwards_ = false;
};

}  // namespace

Step prepare(const Machine& machine, const Recurrence& recurrence, const Operation& operation) {
  const int64_t steps = operation.output().shape[0];
  const int64_t batch = operation.output().shape[2];
  const int64_t size = operation.output().shape[3];
  const int64_t columns = operation.inputs[Recurrence::gate_weights(0)].shape[0];
  const int directions = static_cast<int>(recurrence.directions.size());
  ScratchLayout scratch;
  const auto take = [&](int64_t floats) { return scratch.take(floats, directions); };
  const auto take_weights = [&](size_t input) {
    const Layout& layout = operation.inputs[input];
    const bool packs = layout.is_present() && layout.packing == unpacked;
    return take(packs ? packed_floats(machine.kernels, size, layout.shape[0]) : 0);
  };
  const Prepared prepared{
      machine,
      recurrence,
      operation,
      batch,
      size,
      columns,
      Gemm(machine, {1, batch, columns, {{0, size}}}),
      Gemm(machine, {1, batch, size, {{0, size}}}),
      {take(batch * columns), take(batch * size), take(batch * size), take(batch * size),
       take_weights(Recurrence::gate_weights(0)), take_weights(Recurrence::candidate_weights(0))}};
  // A thread for each direction never waits for another. Sharing out each step pays only where it
  // keeps many more threads busy.
  const double cycles =
      static_cast<double>(steps * batch) * static_cast<double>(columns * size) / 8;
  const int threads = prepared.gate_product.threads() > 4 ? 1 : machine.threads_for(cycles);
  const auto run = [=](const Launch& launch) {
    const std::vector<int64_t> lengths =
        sequence_lengths(launch.addresses.input<std::int32_t>(Recurrence::lengths), batch, steps);
    parallel_for(threads, directions, [&](int64_t direction, int) {
      Walk(prepared, launch, static_cast<int>(direction)).run(lengths);
    });
  };
  return {run, scratch.bytes()};
}

}  // namespace tenon::cpu
