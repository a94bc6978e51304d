#include "primitives/reference.h"

namespace tenon::reference {

void run(const Interpolate& /*interpolate*/, const Operation& operation, Addresses addresses) {
  const CountedVector<double> data = read_all<double>(operation.inputs[0], addresses.input(0));
  const CountedVector<int64_t> indices = read_all<int64_t>(operation.inputs[1], addresses.input(1));
  const CountedVector<double> weights = read_all<double>(operation.inputs[2], addresses.input(2));
  const int64_t length = operation.inputs[0].shape[1];
  const int64_t size = operation.output().shape[1];
  const int64_t inner = operation.output().shape[2];
  CountedVector<double> sums(operation.output().size());
  InterruptionPoll poll;
  for (int64_t index = 0; index < std::ssize(sums); ++index) {
    poll.count(operation.inputs[1].shape[0]);
    const int64_t row = index / inner;
    for (int64_t tap = row % size; tap < std::ssize(weights); tap += size) {
      if (weights[tap] != 0) {
        sums[index] +=
            weights[tap] * data[(row / size * length + indices[tap]) * inner + index % inner];
      }
    }
  }
  write_all(operation.output(), addresses.output(), sums);
}

}  // namespace tenon::reference
