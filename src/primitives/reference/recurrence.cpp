// Recurrence, one sequence and one direction at a time.

#include <numeric>

#include "primitives/reference.h"

namespace tenon::reference {
namespace {

using Values = CountedVector<double>;

/// One direction's weights, and the state of the sequence at hand.
struct Cell {
  const Recurrence& recurrence;
  const Recurrence::Direction& direction;
  int64_t size;
  Values gate_weights;
  Values candidate_weights;
  Values peepholes;
  Values candidate_bias;
  Values hidden{};
  Values memory{};

  double activate(size_t function, double x) const {
    return direction.functions[function](std::clamp<double>(x, -recurrence.clip, recurrence.clip));
  }

  double row_times(const Values& matrix, int64_t row, const Values& state) const {
    return std::inner_product(state.begin(), state.end(), matrix.begin() + row * size, 0.0);
  }

  void finish_gru(const Values& gates) {
    Values state = hidden;
    for (int64_t i = 0; !recurrence.linear_before_reset && i < size; ++i) {
      state[i] *= activate(0, gates[size + i]);
    }
    for (int64_t i = 0; i < size; ++i) {
      const double update = activate(0, gates[i]);
      const double reset = recurrence.linear_before_reset ? activate(0, gates[size + i]) : 1;
      const double product = row_times(candidate_weights, i, state) + candidate_bias[i];
      const double candidate = activate(1, gates[2 * size + i] + reset * product);
      hidden[i] = (1 - update) * candidate + update * hidden[i];
    }
  }

  void finish_lstm(const Values& gates) {
    for (int64_t i = 0; i < size; ++i) {
      const auto gate = [&](int64_t which) {
        const double peephole = peepholes.empty() ? 0 : peepholes[which * size + i] * memory[i];
        return activate(0, gates[which * size + i] + peephole);
      };
      const double input = gate(0);
      const double forget = recurrence.couples_gates ? 1 - input : gate(2);
      memory[i] = forget * memory[i] + input * activate(1, gates[3 * size + i]);
      hidden[i] = gate(1) * direction.functions[2](memory[i]);
    }
  }

  /// `gates` starts as the projected input.
  void step(Values gates) {
    for (int64_t row = 0; row < std::ssize(gate_weights) / size; ++row) {
      gates[row] += row_times(gate_weights, row, hidden);
    }
    if (recurrence.cell == Recurrence::Cell::lstm) {
      finish_lstm(gates);
    } else if (recurrence.cell == Recurrence::Cell::gru) {
      finish_gru(gates);
    } else {
      std::ranges::transform(gates, hidden.begin(), [&](double x) { return activate(0, x); });
    }
  }
};

void run_direction(const Recurrence& recurrence, const Operation& operation, Addresses addresses,
                   int64_t number) {
  const Layout& output = operation.output();
  const int64_t steps = output.shape[0];
  const int64_t batch = output.shape[2];
  const int64_t size = output.shape[3];
  const int64_t width = recurrence.gates() * size;
  const auto is_given = [&](size_t input) { return operation.inputs[input].is_present(); };
  // An input that is left out reads as zeros.
  const auto read = [&](size_t input, int64_t offset, int64_t count) {
    Values values(count);
    if (is_given(input)) {
      load_elements(output.type, addresses.input(input), {offset, count}, values.data());
    }
    return values;
  };
  const auto read_whole = [&](size_t input) {
    return read_all<double>(operation.inputs[input], addresses.input(input));
  };
  const auto write = [&](size_t index, int64_t offset, const Values& values) {
    store_elements(output.type, addresses.output(index), {offset, size}, values.data());
  };
  Cell cell{recurrence,
            recurrence.directions[number],
            size,
            read_whole(Recurrence::gate_weights(number)),
            read_whole(Recurrence::candidate_weights(number)),
            read(Recurrence::peepholes, number * 3 * size,
                 is_given(Recurrence::peepholes) ? 3 * size : 0),
            read(Recurrence::candidate_bias, number * size, size)};
  const Layout& projected = operation.inputs[Recurrence::projected];
  const auto lengths =
      sequence_lengths(addresses.input<std::int32_t>(Recurrence::lengths), batch, steps);
  for (int64_t row = 0; row < batch; ++row) {
    const int64_t state = (number * batch + row) * size;
    const int64_t start = number * output.strides[1] + row * output.strides[2];
    cell.hidden = read(Recurrence::initial_hidden, state, size);
    cell.memory = read(Recurrence::initial_cell, state, size);
    for (int64_t step = 0; step < lengths[row]; ++step) {
      Interruption::check();
      const int64_t time = cell.direction.reversed ? lengths[row] - 1 - step : step;
      const int64_t place = time * projected.strides[0] + row * projected.strides[1];
      cell.step(read(Recurrence::projected, place + number * width, width));
      write(Recurrence::all_hidden, start + time * output.strides[0], cell.hidden);
    }
    for (int64_t time = lengths[row]; time < steps; ++time) {
      write(Recurrence::all_hidden, start + time * output.strides[0], Values(size));
    }
    write(Recurrence::final_hidden, state, cell.hidden);
    if (recurrence.cell == Recurrence::Cell::lstm) {
      write(Recurrence::final_cell, state, cell.memory);
    }
  }
}

}  // namespace

void run(const Recurrence& recurrence, const Operation& operation, Addresses addresses) {
  for (int64_t number = 0; number < std::ssize(recurrence.directions); ++number) {
    run_direction(recurrence, operation, addresses, number);
  }
}

}  // namespace tenon::reference
