#include "cpu/indexing/turned_rows.h"

namespace tenon::cpu {

bool TurnedRows::pays(int64_t taps) const {
  // The lines must stay in the L2 cache.
  constexpr int64_t longest = 8192;
  return width <= 4 && rows * width >= line_bytes / 2 && length <= longest && results >= 4 &&
         length * width <= 16 * taps * results;
}

Step TurnedRows::prepare(const Machine& machine, int64_t taps, Pick pick) const {
  const int64_t together = line_bytes / width;
  const int64_t blocks = ceil_div(rows, together);
  const auto cycles = static_cast<double>(100 + 4 * length + (4 + 3 * taps) * results);
  ScratchLayout scratch;
  const auto buffer = scratch.take_own((length + piece) * line_bytes / int64_t{sizeof(float)},
                                       machine.threads_for(static_cast<double>(blocks) * cycles));
  const auto run = [=, self = *this, &machine](const Launch& launch) {
    machine.for_ranges(blocks, cycles, [&](int64_t begin, int64_t end, int slot) {
      auto* lines = buffer.in<std::byte>(launch, slot);
      std::byte* picked = lines + self.length * line_bytes;
      InterruptionPoll poll;
      for (int64_t row = begin * together; row < end * together; row += together) {
        const int64_t count = std::min(together, self.rows - row);
        machine.kernels.transpose_elements(
            self.width,
            {launch.addresses.input<std::byte>(0) + row * self.stride * self.width, self.stride},
            {lines, together}, count, self.length);
        for (int64_t first = 0; first < self.results; first += piece) {
          const int64_t some = std::min(piece, self.results - first);
          poll.count(some * taps * 8);
          pick(launch.addresses, lines, first, some, picked);
          std::byte* output =
              launch.addresses.output<std::byte>() + (row * self.results + first) * self.width;
          machine.kernels.transpose_elements(self.width, {picked, together}, {output, self.results},
                                             some, count);
        }
      }
    });
  };
  return {run, scratch.bytes()};
}

}  // namespace tenon::cpu
