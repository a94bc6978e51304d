// RoPE, a token at a time. The compiler vectorises the loops.

#include "cpu/attention/kv_head.h"
#include "cpu/device/steps.h"
#include "cpu/device/widening.h"

namespace tenon::cpu {
namespace {

struct Angles {
  const float* cosines;
  const float* sines;
  int64_t pairs;
};

/// A pair's members lie `apart`, and the pairs `Stride` from each other.
template <int64_t Stride>
void turn(const float* __restrict input, Angles angles, int64_t apart, float* __restrict output) {
  for (int64_t pair = 0; pair < angles.pairs; ++pair) {
    const float first = input[Stride * pair];
    const float second = input[Stride * pair + apart];
    output[Stride * pair] = first * angles.cosines[pair] - second * angles.sines[pair];
    output[Stride * pair + apart] = second * angles.cosines[pair] + first * angles.sines[pair];
  }
}

/// `buffer` holds three rows.
void turn_token(const Kernels& kernels, const Rope& rope, const Operation& operation,
                Addresses addresses, int64_t token, float* buffer) {
  const Layout& output = operation.output();
  const Layout& table = operation.inputs[Rope::cosines];
  const int64_t head_size = output.shape[3];
  const int64_t pairs = table.shape[1];
  const int64_t position = addresses.input<int64_t>(
      Rope::positions)[operation.inputs[Rope::positions].offset_at(token, 2)];
  if (position < 0 || position >= table.shape[0]) {
    fail_range({RangeFault::Kind::position, position, table.shape[0]});
  }
  const auto read = [&](size_t input, int64_t offset, int64_t count, float* wide) {
    const StoredRows row{output.type,
                         addresses.input<std::byte>(input) + offset * width_of(output.type), count,
                         count};
    return row.as_floats(kernels, {0, 1}, wide).data;
  };
  const Angles angles{read(Rope::cosines, position * pairs, pairs, buffer),
                      read(Rope::sines, position * pairs, pairs, buffer + pairs), pairs};
  for (int64_t head = 0; head < output.shape[1]; ++head) {
    const auto offset_in = [&](const Layout& layout) {
      return token / layout.shape[2] * layout.strides[0] + head * layout.strides[1] +
             token % layout.shape[2] * layout.strides[2];
    };
    const float* row =
        read(Rope::data, offset_in(operation.inputs[Rope::data]), head_size, buffer + head_size);
    float* turned = is_half(output.type) ? buffer + 2 * head_size
                                         : addresses.output<float>() + offset_in(output);
    if (rope.interleaved) {
      turn<2>(row, angles, 1, turned);
    } else {
      turn<1>(row, angles, pairs, turned);
    }
    std::copy(row + 2 * pairs, row + head_size, turned + 2 * pairs);
    if (is_half(output.type)) {
      narrow(output.type, turned, addresses.output<std::uint16_t>() + offset_in(output), head_size);
    }
  }
}

}  // namespace

Step prepare(const Machine& machine, const Rope& rope, const Operation& operation) {
  const Shape& shape = operation.output().shape;
  ScratchLayout scratch;
  const auto buffer = scratch.take(3 * shape[3], machine.threads);
  const auto run = [&, buffer](const Launch& launch) {
    machine.for_ranges(shape[0] * shape[2], static_cast<double>(shape[1] * shape[3]),
                       [&](int64_t begin, int64_t end, int slot) {
                         for (int64_t token = begin; token < end; ++token) {
                           turn_token(machine.kernels, rope, operation, launch.addresses, token,
                                      buffer.in(launch, slot));
                         }
                       });
  };
  return {run, scratch.bytes()};
}

}  // namespace tenon::cpu
