#include "primitives/reference.h"

namespace tenon::reference {

void run(const GroupedMatMul& /*primitive*/, const Operation& operation, Addresses addresses) {
  const auto read = [&](size_t input) {
    return read_all<double>(operation.inputs[input], addresses.input(input));
  };
  const CountedVector<double> rows = read(GroupedMatMul::rows);
  const CountedVector<double> biases = read(GroupedMatMul::biases);
  const Layout& stack = operation.inputs[GroupedMatMul::matrices];
  const int64_t groups = stack.shape[0];
  const int64_t k_size = stack.shape[1];
  const int64_t columns = stack.shape[2];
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
    const CountedVector<double> matrix =
        read_all<double>({stack.type, {k_size, columns}, {stack.strides[1], stack.strides[2]}},
                         addresses.input<std::byte>(GroupedMatMul::matrices) +
                             group * stack.strides[0] * width_of(stack.type));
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
