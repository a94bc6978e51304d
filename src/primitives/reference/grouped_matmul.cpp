#include "primitives/reference.h"

namespace tenon::reference {

namespace {

/// One of the stack, as row-major [K, columns].
CountedVector<double> matrix_of(const GroupedMatMul& grouped, const Operation& operation,
                                Addresses addresses, int64_t group) {
  const auto read = [&](size_t input) {
    const Layout& stack = operation.inputs[input];
    if (!stack.is_present()) {
      return CountedVector<double>();
    }
    return read_all<double>(
        {stack.type, {stack.shape[1], stack.shape[2]}, {stack.strides[1], stack.strides[2]}},
        addresses.input<std::byte>(input) + group * stack.strides[0] * width_of(stack.type));
  };
  CountedVector<double> stored = read(GroupedMatMul::matrices);
  if (!grouped.blocks) {
    return stored;
  }
  const BlockMatMul& format = *grouped.blocks;
  const CountedVector<double> scales = read(BlockMatMul::scales);
  const CountedVector<double> zeros = read(BlockMatMul::zeros);
  const int64_t columns = operation.output().shape[1];
  CountedVector<double> matrix(format.k_size * columns);
  InterruptionPoll poll;
  for (int64_t index = 0; index < std::ssize(matrix); ++index) {
    poll.count();
    const int64_t place =
        index % columns * round_up(format.k_size, format.block_size) + index / columns;
    const int64_t block = place / format.block_size;
    const double quant =
        format.quant_in(static_cast<int64_t>(stored[place / format.quants_per_word()]), place);
    matrix[index] =
        (quant - (zeros.empty() ? format.middle_quant() : zeros[block])) * scales[block];
  }
  return matrix;
}

}  // namespace

void run(const GroupedMatMul& grouped, const Operation& operation, Addresses addresses) {
  const auto read = [&](size_t input) {
    return read_all<double>(operation.inputs[input], addresses.input(input));
  };
  const CountedVector<double> rows = read(GroupedMatMul::rows);
  const CountedVector<double> biases = read(GroupedMatMul::biases);
  const int64_t groups = operation.inputs[GroupedMatMul::matrices].shape[0];
  const int64_t k_size = operation.inputs[GroupedMatMul::rows].shape[1];
  const int64_t columns = operation.output().shape[1];
  const int64_t share = operation.inputs[GroupedMatMul::choices].shape[1];

  CountedVector<CountedVector<int64_t>> members(groups);
  for (int64_t place = 0; place < operation.output().shape[0]; ++place) {
    const int64_t choice = addresses.input<int64_t>(GroupedMatMul::choices)[place];
    if (choice < 0 || choice >= groups) {
      fail_index(choice, groups);
    }
    members[choice].push_back(place);
  }

  CountedVector<double> sums(operation.output().size());
  InterruptionPoll poll;
  for (int64_t group = 0; group < groups; ++group) {
    if (members[group].empty()) {
      continue;
    }
    const CountedVector<double> matrix = matrix_of(grouped, operation, addresses, group);
    for (const int64_t place : members[group]) {
      double* row_sums = sums.data() + place * columns;
      if (!biases.empty()) {
        std::copy_n(biases.data() + group * columns, columns, row_sums);
      }
      for (int64_t k = 0; k < k_size; ++k) {
        poll.count(columns);
        const double factor = rows[place / share * k_size + k];
        for (int64_t column = 0; column < columns; ++column) {
          row_sums[column] += factor * matrix[k * columns + column];
        }
      }
    }
  }
  write_all(operation.output(), addresses.output(), sums);
}

}  // namespace tenon::reference
