// Scatter. Where long runs share their indices, every thread walks all the updates in order, and
// applies those that fall in its own part of the output. So no two threads meet, and the result is
// that of one thread. Otherwise one thread works out a block of offsets at a time.

#include <cmath>
#include "cpu/device/native_types.h"
#include "cpu/device/steps.h"
#include "cpu/indexing/offsets.h"
#include "primitives/reference/moving.h"

namespace tenon::cpu {
namespace {

using Kind = Scatter::Kind;

/// With shorter runs, the walk costs more than the work that threads would share.
constexpr int64_t shortest_shared_run = 16;

using Apply = void (*)(Kind, const void* updates, const Offsets&, int64_t count, void* output);

template <typename T>
void replace(Kind /*kind*/, const void* updates, const Offsets& offsets, int64_t count,
             void* output) {
  for (int64_t i = 0; i < count; ++i) {
    write_element(output, offsets[i], read_element<T>(updates, i));
  }
}

template <typename T>
void combine(Kind kind, const void* updates, const Offsets& offsets, int64_t count, void* output) {
  // Unsigned arithmetic wraps where signed overflow would be undefined.
  using Number = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  for (int64_t i = 0; i < count; ++i) {
    const T value = read_element<T>(updates, i);
    T& total = static_cast<T*>(output)[offsets[i]];
    if (kind == Kind::sum) {
      total = static_cast<T>(static_cast<Number>(total) + static_cast<Number>(value));
    } else if (kind == Kind::product) {
      total = static_cast<T>(static_cast<Number>(total) * static_cast<Number>(value));
    } else if (std::isnan(value) || (kind == Kind::minimum ? value < total : value > total)) {
      total = value;
    }
  }
}

void combine_bools(Kind kind, const void* updates, const Offsets& offsets, int64_t count,
                   void* output) {
  const bool needs_both = kind == Kind::product || kind == Kind::minimum;
  for (int64_t i = 0; i < count; ++i) {
    std::uint8_t& total = static_cast<std::uint8_t*>(output)[offsets[i]];
    // In arithmetic, since a branch would be a toss of a coin.
    const auto update = read_element<std::uint8_t>(updates, i);
    total = static_cast<std::uint8_t>((needs_both ? total * update : total | update) != 0);
  }
}

Step prepare_by_blocks(const Scatter& scatter, const Operation& operation, Apply apply) {
  const Layout& updates = operation.inputs[0];
  const Layout targets{updates.type, updates.shape, scatter.strides};
  return {[=, &scatter, &operation, &updates](const Launch& launch) {
    const Addresses addresses = launch.addresses;
    Offsets offsets;
    Offsets buffer;
    InterruptionPoll poll;
    for (int64_t begin = 0, size = updates.size(); begin < size; begin += offset_block) {
      const int64_t count = std::min(offset_block, size - begin);
      poll.count(count);
      find_offsets(targets, begin, count, offsets);
      add_all_indices(scatter, operation.inputs[1], addresses.input<std::byte>(1), begin, count,
                      offsets);
      apply(scatter.kind, contiguous(updates, addresses.input(0), begin, count, buffer.data()),
            offsets, count, addresses.output());
    }
  }};
}

/// `loop` combines two runs, and is null if the updates replace.
Step prepare_by_runs(const Machine& machine, const Scatter& scatter, const Operation& operation,
                     Loop loop) {
  const Layout& updates = operation.inputs[0];
  const auto cycles = static_cast<double>(updates.size());
  const int64_t parts = machine.threads_for(cycles);
  const int64_t width = width_of(updates.type);
  const int64_t part_size = ceil_div(operation.output().size(), parts);
  // A run's first element stands for it.
  const int64_t length = updates.extent(-1);
  const int64_t from_step = updates.stride(-1);
  const int64_t to_step = scatter.strides.back();
  Layout sources = updates;
  Layout targets{updates.type, updates.shape, scatter.strides};
  Layout indices = operation.inputs[1];
  const int64_t together = indices.stride(-1) == 0 ? length : 1;
  for (Layout* layout : {&sources, &targets, &indices}) {
    layout->shape.back() /= together;
  }
  merge_axes({&sources, &targets, &indices});
  const bool is_short = from_step == 1 && to_step == 1 && together * width >= 16 &&
                        together * width <= most_short_bytes;
  return {[=, &machine, &scatter](const Launch& launch) {
    const auto apply = [&](int64_t from, int64_t to) {
      const std::byte* source = launch.addresses.input<std::byte>(0) + from * width;
      std::byte* target = launch.addresses.output<std::byte>() + to * width;
      if (loop == nullptr && is_short) {
        return copy_short_row(source, target, together * width);
      }
      for_each_piece(together, [&](int64_t first, int64_t count) {
        if (loop == nullptr) {
          reference::copy_run(width, source, {first * from_step, count, from_step}, target,
                              {first * to_step, count, to_step});
        } else {
          loop({target + first * width, source + first * width}, target + first * width, count);
        }
      });
    };
    machine.for_ranges(parts, cycles, [&](int64_t begin, int64_t end, int) {
      Offsets from;
      Offsets to;
      InterruptionPoll poll;
      for (int64_t first = 0, runs = sources.size(); first < runs; first += offset_block) {
        const int64_t count = std::min(offset_block, runs - first);
        find_offsets(sources, first, count, from);
        find_offsets(targets, first, count, to);
        add_all_indices(scatter, indices, launch.addresses.input<std::byte>(1), first, count, to);
        for (int64_t i = 0; i < count; ++i) {
          poll.count(together);
          if (to[i] >= begin * part_size && to[i] < end * part_size) {
            apply(from[i], to[i]);
          }
        }
      }
    });
  }};
}

}  // namespace

Step prepare(const Machine& machine, const Scatter& scatter, const Operation& operation) {
  const Layout& updates = operation.inputs[0];
  const bool has_long_runs =
      operation.inputs[1].stride(-1) == 0 && updates.extent(-1) >= shortest_shared_run;
  if (scatter.kind == Kind::replace) {
    const Apply apply = with_bits_of_width(width_of(updates.type),
                                           []<typename T>(T) -> Apply { return replace<T>; });
    return has_long_runs || apply == nullptr ? prepare_by_runs(machine, scatter, operation, nullptr)
                                             : prepare_by_blocks(scatter, operation, apply);
  }
  if (updates.type == ElementType::boolean && scatter.kind != Kind::mean) {
    return prepare_by_blocks(scatter, operation, combine_bools);
  }
  const Apply apply =
      with_native_type(updates.type, []<typename T>(T) -> Apply { return combine<T>; });
  if (scatter.kind == Kind::mean || apply == nullptr) {
    return reference_step(operation);
  }
  if (has_long_runs && updates.stride(-1) == 1 && scatter.strides.back() == 1) {
    return prepare_by_runs(machine, scatter, operation,
                           machine.kernels.loop_for(opcode_of(scatter.kind), updates.type));
  }
  return prepare_by_blocks(scatter, operation, apply);
}

}  // namespace tenon::cpu
