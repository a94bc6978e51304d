// Pool, in two passes over a stretch of an output row. The input rows under it are combined into
// one padded line, and then shifted copies of that line are. So vectors run along the row however
// few the channels, and a window costs the sum of its sides, not their product.

#include "cpu/device/steps.h"
#include "primitives/window.h"

namespace tenon::cpu {
namespace {

/// A line has about this many elements, besides one window's.
constexpr int64_t line_elements = 4096;

/// Both kinds of byte go as uint8_t.
template <typename T>
class Pooler {
 public:
  Pooler(const Machine& machine, const Pool& pool, const Operation& operation)
      : machine_(machine),
        kind_(pool.kind),
        along_(pool.window.back()),
        across_(pool.window.begin(), pool.window.end() - 1),
        input_(operation.inputs[0]),
        output_(operation.output()),
        channels_(output_.extent(-1)),
        width_(output_.extent(-2)),
        // Otherwise the pixels between those that are wanted cost less than a call for each.
        takes_pixels_(along_.stride > 1 && along_.stride * channels_ >=
                                               (sizeof(T) == 1 ? 64 : 2) * machine.kernels.lanes),
        maximum_(machine.kernels.loop_for(Opcode::maximum, output_.type)) {
    const int64_t pixels = std::max(line_elements / channels_, 4 * along_.span()) / along_.stride;
    stretch_ = ceil_div(width_, ceil_div(width_, std::max<int64_t>(pixels, 1)));
  }

  /// A window that is mostly padding or gaps would make it far larger than the data.
  int64_t line_size() const { return checked_multiply(reach(stretch_), channels_); }

  Step step() const {
    const int64_t tasks = output_.size() / (width_ * channels_) * ceil_div(width_, stretch_);
    const double cycles = static_cast<double>(line_size()) *
                              static_cast<double>(tap_count(across_) + along_.size) / 4 +
                          100;
    ScratchLayout scratch;
    const auto lines =
        scratch.take_own(ceil_div(2 * line_size() * int64_t{sizeof(T)}, sizeof(float)),
                         machine_.threads_for(static_cast<double>(tasks) * cycles));
    const auto run = [=, self = *this](const Launch& launch) {
      self.machine_.for_ranges(tasks, cycles, [&](int64_t begin, int64_t end, int slot) {
        Pointers pointers;
        for (int64_t task = begin; task < end; ++task) {
          self.run_stretch(task, launch.addresses, lines.template in<T>(launch, slot), pointers);
        }
      });
    };
    return {run, scratch.bytes()};
  }

 private:
  using Pointers = CountedVector<const T*>;

  int64_t reach(int64_t pixels) const { return (pixels - 1) * along_.stride + along_.span(); }
  T identity() const {
    if constexpr (sizeof(T) == 1) {
      return static_cast<T>(Quantization{output_.type}.lowest());
    } else {
      return kind_ == Pool::Kind::maximum ? -std::numeric_limits<T>::infinity() : 0;
    }
  }

  void combine(const Pointers& rows, int64_t count, int64_t divisor, T* output) const {
    if (std::ssize(rows) * count > InterruptionPoll::interval) {
      Interruption::check();
    }
    if constexpr (std::is_same_v<T, float>) {
      machine_.kernels.combine_rows(
          kind_ == Pool::Kind::maximum ? Reduce::Kind::maximum : Reduce::Kind::sum, rows, count,
          static_cast<float>(divisor), output);
    } else {
      if (rows.empty()) {
        std::fill_n(output, count, identity());
      }
      for (size_t row = rows.size() > 1 ? 1 : 0; row < rows.size(); ++row) {
        maximum_({row > 1 ? output : rows[0], rows[row]}, output, count);
      }
    }
  }

  /// How many of a window's rows count in an average. `rows` gets those that lie in the image.
  int64_t find_rows(const T* start, int64_t output_row, Pointers& rows) const {
    rows.clear();
    int64_t padded_rows = 0;
    for (int64_t tap = 0, taps = tap_count(across_); tap < taps; ++tap) {
      const Tap at = locate_tap(across_, input_, output_, output_row, tap);
      padded_rows += at.place == Tap::Place::beyond_padding ? 0 : 1;
      if (at.place == Tap::Place::inside) {
        rows.push_back(start + at.offset);
      }
    }
    return kind_ == Pool::Kind::average ? std::ssize(rows) : padded_rows;
  }

  /// The same for the columns of the window at `x`.
  int64_t counted_columns(int64_t x) const {
    const bool counts_padding = kind_ == Pool::Kind::average_with_padding;
    const int64_t start = x * along_.stride - along_.pad_begin;
    const auto taps_before = [&](int64_t column) {
      return steps_within(column - start, along_.dilation, along_.size);
    };
    return counts_padding ? taps_before(input_.extent(-2) + along_.pad_end)
                          : taps_before(input_.extent(-2)) - taps_before(0);
  }

  void run_stretch(int64_t task, Addresses addresses, T* line, Pointers& pointers) const {
    const int64_t stretches = ceil_div(width_, stretch_);
    const int64_t row = task / stretches;
    const int64_t first = task % stretches * stretch_;
    const int64_t end = std::min(first + stretch_, width_);
    const int64_t start = first * along_.stride - along_.pad_begin;
    const int64_t length = reach(end - first);
    const int64_t inside = std::clamp<int64_t>(-start, 0, length);
    const int64_t outside = std::clamp(input_.extent(-2) - start, inside, length);
    const int64_t rows = find_rows(
        addresses.input<T>(0) + (inside < outside ? start + inside : 0) * channels_, row, pointers);
    std::fill_n(line, inside * channels_, identity());
    combine(pointers, (outside - inside) * channels_, 1, line + inside * channels_);
    std::fill(line + outside * channels_, line + length * channels_, identity());

    // The windows that lie wholly in the image share their divisor.
    const bool averages = kind_ != Pool::Kind::maximum;
    const int64_t last_whole = input_.extent(-2) + along_.pad_begin - along_.span();
    for (int64_t x = first, count = 0; x < end; x += count) {
      const bool is_whole =
          x * along_.stride >= along_.pad_begin && x * along_.stride <= last_whole;
      count = !averages  ? end - x
              : is_whole ? std::min(last_whole / along_.stride + 1, end) - x
                         : 1;
      slide(line + (x - first) * along_.stride * channels_, count,
            averages ? rows * counted_columns(x) : 1,
            addresses.output<T>() + (row * width_ + x) * channels_, line + line_size(), pointers);
    }
  }

  void slide(const T* line, int64_t pixels, int64_t divisor, T* output, T* spare,
             Pointers& taps) const {
    taps.resize(along_.size);
    const int64_t step = along_.stride * channels_;
    for (int64_t x = 0; x < (takes_pixels_ ? pixels : 1); ++x) {
      for (int64_t tap = 0; tap < along_.size; ++tap) {
        taps[tap] = line + x * step + tap * along_.dilation * channels_;
      }
      if (takes_pixels_) {
        combine(taps, channels_, divisor, output + x * channels_);
      }
    }
    if (takes_pixels_) {
      return;
    }
    combine(taps, (pixels - 1) * step + channels_, divisor, along_.stride == 1 ? output : spare);
    if (along_.stride == 2 && channels_ == 1) {
      // With a constant step it is vectorised.
      for (int64_t x = 0; x < pixels; ++x) {
        output[x] = spare[2 * x];
      }
      return;
    }
    const int64_t pixel_bytes = channels_ * int64_t{sizeof(T)};
    if (along_.stride > 1) {
      machine_.kernels.copy_rows(
          {reinterpret_cast<const std::byte*>(spare), along_.stride * pixel_bytes},
          {reinterpret_cast<std::byte*>(output), pixel_bytes}, pixels, pixel_bytes);
    }
  }

  const Machine& machine_;
  Pool::Kind kind_;
  WindowAxis along_;
  Window across_;
  const Layout& input_;
  const Layout& output_;
  int64_t channels_;
  int64_t width_;
  bool takes_pixels_;
  Loop maximum_;
  /// The output pixels of a task.
  int64_t stretch_ = 0;
};

template <typename T>
Step prepare_as(const Machine& machine, const Pool& pool, const Operation& operation) {
  const Pooler<T> pooler(machine, pool, operation);
  const Layout& input = operation.inputs[0];
  const bool is_sparse =
      pooler.line_size() > 16 * line_elements + 4 * input.extent(-2) * input.extent(-1);
  return is_sparse ? reference_step(operation) : pooler.step();
}

}  // namespace

Step prepare(const Machine& machine, const Pool& pool, const Operation& operation) {
  const ElementType type = operation.output().type;
  if (type == ElementType::float64 && pool.kind == Pool::Kind::maximum) {
    return prepare_as<double>(machine, pool, operation);
  }
  if ((type == ElementType::uint8 || type == ElementType::int8) &&
      pool.kind == Pool::Kind::maximum) {
    return prepare_as<std::uint8_t>(machine, pool, operation);
  }
  return type == ElementType::float32 ? prepare_as<float>(machine, pool, operation)
                                      : reference_step(operation);
}

}  // namespace tenon::cpu
