// Reduce, on the loops of typed_kernels.h. Rows are folded one by one. Columns have a strip of
// totals, which covers several rows at once if they are narrow and is folded in halves at the end.

#include "cpu/reduce/typed_reduce.h"

#include "cpu/device/native_types.h"
#include "cpu/device/steps.h"

namespace tenon::cpu {
namespace {

constexpr int64_t strip = 512;
using Strip = std::array<int64_t, strip>;

class TypedReduce {
 public:
  TypedReduce(const Machine& machine, Reduce::Kind kind, const Layout& input)
      : machine_(machine),
        outer_(input.shape[0]),
        length_(input.shape[1]),
        inner_(input.shape[2]),
        is_mean_(kind == Reduce::Kind::mean) {
    const Kernels& kernels = machine.kernels;
    const Opcode opcode = opcode_of(kind);
    // The least or the largest byte is 0 just where the bools' is.
    const bool is_bool = input.type == ElementType::boolean &&
                         (opcode == Opcode::minimum || opcode == Opcode::maximum);
    const ElementType type = is_bool ? ElementType::uint8 : input.type;
    total_type_ = total_type(opcode, type);
    width_ = width_of(type);
    total_width_ = width_of(total_type_);
    fold_ = kernels.fold_for(opcode, type);
    combine_ = kernels.loop_for(opcode, total_type_);
    divide_ = kernels.loop_for(Opcode::divide, total_type_);
    widen_ = kernels.cast_for(type, total_type_);
    narrow_ = kernels.cast_for(total_type_, input.type);
  }

  bool is_possible() const { return fold_ != nullptr && length_ > 0; }

  void operator()(const Launch& launch) const {
    const auto* input = launch.addresses.input<std::byte>(0);
    auto* output = launch.addresses.output<std::byte>();
    if (inner_ == 1 && length_ <= InterruptionPoll::interval) {
      machine_.for_ranges(outer_, static_cast<double>(length_ + 4) / 2,
                          [&](int64_t begin, int64_t end, int) {
                            Strip totals;
                            for (; begin < end; begin += strip) {
                              const int64_t rows = std::min(strip, end - begin);
                              fold_(input + begin * length_ * width_, rows, length_, totals.data());
                              finish(totals, rows, output + begin * width_);
                            }
                          });
      return;
    }
    const int64_t pieces = ceil_div(inner_, strip);
    const auto cycles = static_cast<double>(length_ * std::min(inner_, strip)) / 2 + 50;
    machine_.for_ranges(outer_ * pieces, cycles, [&](int64_t begin, int64_t end, int) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t slab = task / pieces;
        const int64_t column = task % pieces * strip;
        reduce_columns(input + (slab * length_ * inner_ + column) * width_,
                       std::min(strip, inner_ - column),
                       output + (slab * inner_ + column) * width_);
      }
    });
  }

 private:
  void reduce_columns(const std::byte* input, int64_t columns, std::byte* output) const {
    Strip totals;
    Strip wide;
    int64_t together = columns == inner_ ? std::min(strip / columns, length_) : 1;
    InterruptionPoll poll;
    for (int64_t row = 0; row < length_; row += together) {
      const int64_t count = std::min(together, length_ - row) * columns;
      const void* values = input + row * inner_ * width_;
      poll.count(count);
      if (widen_ != nullptr) {
        widen_({values}, wide.data(), count);
        values = wide.data();
      }
      if (row == 0) {
        std::memcpy(totals.data(), values, count * total_width_);
      } else {
        combine_({totals.data(), values}, totals.data(), count);
      }
    }
    while (together > 1) {
      const int64_t half = together / 2;
      together -= half;
      const auto* upper =
          reinterpret_cast<const std::byte*>(totals.data()) + together * columns * total_width_;
      combine_({totals.data(), upper}, totals.data(), half * columns);
    }
    finish(totals, columns, output);
  }

  void finish(Strip& totals, int64_t count, void* output) const {
    if (is_mean_) {
      Strip lengths;
      with_native_type(total_type_, [&]<typename T>(T) {
        const auto length = static_cast<T>(length_);
        machine_.kernels.fill(sizeof length, &length, lengths.data(), count);
        return true;
      });
      divide_({totals.data(), lengths.data()}, totals.data(), count);
    }
    if (narrow_ != nullptr) {
      narrow_({totals.data()}, output, count);
    } else {
      std::memcpy(output, totals.data(), count * width_);
    }
  }

  const Machine& machine_;
  int64_t outer_;
  int64_t length_;
  int64_t inner_;
  bool is_mean_;
  ElementType total_type_;
  int64_t width_;
  int64_t total_width_;
  Fold fold_;
  Loop combine_;
  Loop divide_;
  /// Null where the two types are one.
  Loop widen_;
  Loop narrow_;
};

}  // namespace

Step prepare_typed_reduce(const Machine& machine, const Reduce& reduce,
                          const Operation& operation) {
  const TypedReduce step(machine, reduce.kind, operation.inputs[0]);
  return step.is_possible() ? Step{step} : reference_step(operation);
}

}  // namespace tenon::cpu
