// Compact and Suppress.

#include "primitives/reference.h"

namespace tenon::reference {

void run(const Compact& compact, const Operation& operation, Addresses addresses) {
  const auto* mask = addresses.input<std::uint8_t>(0);
  const int64_t count = operation.output().shape[1];
  auto* column = addresses.output<int64_t>();
  InterruptionPoll poll;
  for (int64_t position = 0; position < operation.inputs[0].size(); ++position) {
    poll.count();
    if (mask[position] == 0) {
      continue;
    }
    int64_t rest = position;
    for (int64_t axis = std::ssize(compact.shape) - 1; axis >= 0; --axis) {
      column[axis * count] = rest % compact.shape[axis];
      rest /= compact.shape[axis];
    }
    ++column;
  }
}

void run(const Suppress& suppress, const Operation& operation, Addresses addresses) {
  const Shape& shape = operation.output().shape;
  const int64_t count = shape[2];
  for (int64_t list = 0; list < shape[0] * shape[1]; ++list) {
    const CountedVector<int64_t> selected =
        select_boxes(suppress, addresses.input<float>(0) + list / shape[1] * count * 4,
                     std::span(addresses.input<float>(1) + list * count, count));
    auto next = selected.begin();
    for (int64_t rank = list * count; rank < (list + 1) * count; ++rank) {
      const bool is_kept = next != selected.end() && *next == addresses.input<int64_t>(2)[rank];
      addresses.output<bool>()[rank] = is_kept;
      next += is_kept ? 1 : 0;
    }
  }
}

}  // namespace tenon::reference
