// Copy. Two axes make a plane that tight loops move, and the others count the planes. If
// that would be tiny, a table lists the elements of the last few axes.

#include "cpu/device/native_types.h"
#include "cpu/device/steps.h"
#include "cpu/indexing/offsets.h"
#include "primitives/reference/moving.h"

namespace tenon::cpu {
namespace {

/// A plane is cut into pieces of about this many elements, for the threads and the cache.
constexpr int64_t piece_elements = 16 * 1024;

struct Axis {
  int64_t size = 1;
  int64_t from = 0;
  int64_t to = 0;
};

class PlaneCopy {
 public:
  PlaneCopy(const Machine& machine, const Operation& operation)
      : machine_(machine),
        width_(width_of(operation.output().type)),
        source_(operation.inputs[0]),
        target_(operation.output()) {
    columns_ = take_axis(source_.rank() - 1);
    const int64_t contiguous = std::ranges::find(source_.strides, 1) - source_.strides.begin();
    transposes_ = width_ <= 8 && columns_.to == 1 && columns_.from != 1 &&
                  contiguous < source_.rank() && columns_.size * source_.shape[contiguous] >= 16;
    const bool is_run = columns_.from == 1 && columns_.to == 1 && columns_.size * width_ >= 16;
    if (transposes_) {
      rows_ = take_axis(contiguous);
    } else if (columns_.size < short_row && !is_run && source_.rank() > 0) {
      // The inner loop runs along the nearest axis that is long.
      rows_ = std::exchange(columns_, take_axis(nearest_long_axis()));
    } else {
      rows_ = take_axis(nearest_long_axis());
    }
    const int64_t most_columns =
        is_run || rows_.size <= 4 ? piece_elements / (is_run ? 1 : 4) : 256;
    piece_columns_ = std::min(columns_.size, most_columns);
    piece_rows_ = std::min(rows_.size, piece_elements / piece_columns_);
  }

  /// Starting one would cost more than its elements do.
  bool has_tiny_planes() const {
    const bool is_run = columns_.from == 1 && columns_.to == 1;
    return rows_.size * columns_.size < (is_run ? 16 : 64) && source_.size() > 1 && width_ <= 8;
  }

  void operator()(const Launch& launch) const {
    const int64_t across = ceil_div(columns_.size, piece_columns_);
    const int64_t pieces = ceil_div(rows_.size, piece_rows_) * across;
    const auto cycles =
        static_cast<double>(piece_rows_ * piece_columns_) * (columns_.from == 1 ? 0.5 : 1);
    machine_.for_ranges(source_.size() * pieces, 20 + cycles, [&](int64_t begin, int64_t end, int) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t plane = pieces == 1 ? task : task / pieces;
        const int64_t piece = task - plane * pieces;
        const int64_t row = piece == 0 ? 0 : piece / across * piece_rows_;
        const int64_t column = piece == 0 ? 0 : piece % across * piece_columns_;
        const int64_t from =
            source_.offset_at(plane, source_.rank()) + row * rows_.from + column * columns_.from;
        const int64_t to =
            target_.offset_at(plane, target_.rank()) + row * rows_.to + column * columns_.to;
        copy_piece(launch.addresses.input<std::byte>(0) + from * width_,
                   launch.addresses.output<std::byte>() + to * width_,
                   std::min(piece_rows_, rows_.size - row),
                   std::min(piece_columns_, columns_.size - column));
      }
    });
  }

 private:
  /// Or else the last. It is -1 if none is left.
  int64_t nearest_long_axis() const {
    for (int64_t axis = source_.rank() - 1; axis >= 0; --axis) {
      if (source_.shape[axis] >= short_row) {
        return axis;
      }
    }
    return source_.rank() - 1;
  }

  /// Takes an axis out of the layouts. For -1 it gives one of size 1.
  Axis take_axis(int64_t axis) {
    if (axis < 0) {
      return {};
    }
    const Axis taken{source_.shape[axis], source_.strides[axis], target_.strides[axis]};
    for (Shape* values : {&source_.shape, &source_.strides, &target_.shape, &target_.strides}) {
      values->erase(values->begin() + axis);
    }
    return taken;
  }

  void copy_piece(const std::byte* source, std::byte* target, int64_t rows, int64_t columns) const {
    const int64_t bytes = columns * width_;
    if (transposes_) {
      machine_.kernels.transpose_elements(width_, {source, columns_.from}, {target, rows_.to},
                                          columns, rows);
    } else if (columns_.from == 1 && columns_.to == 1 && bytes >= 16 && bytes <= most_short_bytes) {
      const int64_t from = rows_.from * width_;
      const int64_t to = rows_.to * width_;
      for (int64_t row = 0; row < rows; ++row) {
        copy_short_row(source + row * from, target + row * to, bytes);
      }
    } else {
      for (int64_t row = 0; row < rows; ++row) {
        copy_row(source + row * rows_.from * width_, target + row * rows_.to * width_, columns);
      }
    }
  }

  void copy_row(const std::byte* source, std::byte* target, int64_t columns) const {
    if (columns_.from == 1 && columns_.to == 1) {
      machine_.kernels.copy_bytes(source, target, columns * width_);
    } else if (columns_.from == 0 && columns_.to == 1 && width_ <= 8) {
      machine_.kernels.fill(width_, source, target, columns);
    } else {
      reference::copy_run(width_, source, {0, columns, columns_.from}, target,
                          {0, columns, columns_.to});
    }
  }

  const Machine& machine_;
  int64_t width_;
  /// The axes that count the planes.
  Layout source_;
  Layout target_;
  Axis rows_;
  Axis columns_;
  /// The source is contiguous along the rows' axis, and the target along the columns'.
  bool transposes_ = false;
  int64_t piece_rows_ = 1;
  int64_t piece_columns_ = 1;
};

template <typename T>
Step prepare_by_table(const Machine& machine, Layout source, Layout target) {
  constexpr int64_t longest_table = 256;
  std::vector<std::pair<int64_t, int64_t>> table(1);
  while (source.rank() > 1 && std::ssize(table) * source.extent(-1) <= longest_table) {
    const size_t block = table.size();
    for (size_t i = block; i < block * source.extent(-1); ++i) {
      const auto [from, to] = table[i - block];
      table.emplace_back(from + source.stride(-1), to + target.stride(-1));
    }
    for (Shape* values : {&source.shape, &source.strides, &target.shape, &target.strides}) {
      values->pop_back();
    }
  }
  return {[=, &machine](const Launch& launch) {
    const auto copy_blocks = [&](int64_t position, Run run) {
      const T* data = launch.addresses.input<T>(0) + run.offset;
      T* output = launch.addresses.output<T>() + target.offset_at(position, target.rank());
      const std::span places = table;
      const int64_t step = target.stride(-1);
      for (int64_t i = 0; i < run.count; ++i, data += run.stride, output += step) {
#pragma GCC unroll 4
        for (const auto& [from, to] : places) {
          write_element(output, to, read_element<T>(data, from));
        }
      }
    };
    machine.for_ranges(
        source.size(), static_cast<double>(2 * table.size()),
        [&](int64_t begin, int64_t end, int) { for_each_run(source, begin, end, copy_blocks); });
  }};
}

}  // namespace

Step prepare(const Machine& machine, const Copy& /*copy*/, const Operation& operation) {
  const PlaneCopy planes(machine, operation);
  if (!planes.has_tiny_planes()) {
    return {planes};
  }
  return with_bits_of_width(width_of(operation.output().type), [&]<typename T>(T) {
    return prepare_by_table<T>(machine, operation.inputs[0], operation.output());
  });
}

}  // namespace tenon::cpu
