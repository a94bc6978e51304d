#include <utility>

#include "primitives/range_fault.h"
#include "primitives/reference.h"

namespace tenon::reference {

void run_part(const Rope& rope, const Operation& operation, Addresses addresses, int64_t begin,
              int64_t end) {
  const Layout& input = operation.inputs[Rope::data];
  const Layout& table = operation.inputs[Rope::cosines];
  const Layout& positions = operation.inputs[Rope::positions];
  const int64_t heads = input.shape[1];
  const int64_t head_size = input.shape[3];
  const int64_t pairs = table.shape[1];
  CountedVector<double> row(head_size);
  CountedVector<double> cosines(pairs);
  CountedVector<double> sines(pairs);
  // It takes the rows that start in the range, a token's heads together.
  int64_t loaded_token = -1;
  InterruptionPoll poll;
  for (int64_t index = ceil_div(begin, head_size); index < ceil_div(end, head_size); ++index) {
    poll.count(head_size);
    const int64_t token = index / heads;
    if (token != std::exchange(loaded_token, token)) {
      const int64_t position =
          addresses.input<int64_t>(Rope::positions)[positions.offset_at(token, 2)];
      if (position < 0 || position >= table.shape[0]) {
        fail_range({RangeFault::Kind::position, position, table.shape[0]});
      }
      const Run angles{position * pairs, pairs};
      load_elements(table.type, addresses.input(Rope::cosines), angles, cosines.data());
      load_elements(table.type, addresses.input(Rope::sines), angles, sines.data());
    }
    const auto row_in = [&](const Layout& layout) {
      return Run{token / layout.shape[2] * layout.strides[0] + index % heads * layout.strides[1] +
                     token % layout.shape[2] * layout.strides[2],
                 head_size};
    };
    load_elements(input.type, addresses.input(Rope::data), row_in(input), row.data());
    for (int64_t pair = 0; pair < pairs; ++pair) {
      double& first = row[rope.interleaved ? 2 * pair : pair];
      double& second = row[rope.interleaved ? 2 * pair + 1 : pair + pairs];
      const double turned = first * cosines[pair] - second * sines[pair];
      second = second * cosines[pair] + first * sines[pair];
      first = turned;
    }
    store_elements(input.type, addresses.output(), row_in(operation.output()), row.data());
  }
}

}  // namespace tenon::reference
