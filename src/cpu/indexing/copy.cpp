// Copy. Two axes make a plane that tight loops move, and the others count the planes. If
// that would be tiny, a table lists the elements of the last few axes.

#include <bit>

#include "cpu/device/native_types.h"
#include "cpu/device/steps.h"
#include "cpu/indexing/offsets.h"
#include "cpu/indexing/plane.h"

namespace tenon::cpu {
namespace {

/// A plane is cut into pieces of about this many elements, for the threads and the cache.
constexpr int64_t piece_elements = 16 * 1024;

class PlaneCopy {
 public:
  PlaneCopy(const Machine& machine, int64_t width, Layout source, Layout target)
      : machine_(machine), width_(width), source_(std::move(source)), target_(std::move(target)) {
    columns_ = take_axis(source_.rank() - 1);
    const int64_t contiguous = std::ranges::find(source_.strides, 1) - source_.strides.begin();
    const bool transposes = width_ <= 8 && columns_.to == 1 && columns_.from != 1 &&
                            contiguous < source_.rank() &&
                            columns_.size * source_.shape[contiguous] >= 16;
    const bool is_run = columns_.from == 1 && columns_.to == 1 && columns_.size * width_ >= 16;
    if (transposes) {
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
    return rows_.size * columns_.size < (is_run ? 16 : 64) && source_.size() > 1;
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
        copy_plane(machine_.kernels, width_, launch.addresses.input<std::byte>(0) + from * width_,
                   launch.addresses.output<std::byte>() + to * width_,
                   {std::min(piece_rows_, rows_.size - row), rows_.from, rows_.to},
                   {std::min(piece_columns_, columns_.size - column), columns_.from, columns_.to});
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
  PlaneAxis take_axis(int64_t axis) {
    if (axis < 0) {
      return {};
    }
    const PlaneAxis taken{source_.shape[axis], source_.strides[axis], target_.strides[axis]};
    for (Shape* values : {&source_.shape, &source_.strides, &target_.shape, &target_.strides}) {
      values->erase(values->begin() + axis);
    }
    return taken;
  }

  const Machine& machine_;
  int64_t width_;
  /// The axes that count the planes.
  Layout source_;
  Layout target_;
  PlaneAxis rows_;
  PlaneAxis columns_;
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

/// A run of up to 8 bytes that both have becomes one element. Returns its width.
int64_t join_runs(Layout& source, Layout& target) {
  const int64_t width = width_of(source.type);
  const int64_t run = source.extent(-1);
  const auto has_whole_runs = [=](const Layout& layout) {
    const auto others = std::span(layout.strides).first(layout.rank() - 1);
    return layout.stride(-1) == 1 &&
           std::ranges::all_of(others, [=](int64_t stride) { return stride % run == 0; });
  };
  if (source.rank() < 2 || run * width > 8 || !std::has_single_bit<std::uint64_t>(run) ||
      !has_whole_runs(source) || !has_whole_runs(target)) {
    return width;
  }
  for (Layout* layout : {&source, &target}) {
    layout->shape.pop_back();
    layout->strides.pop_back();
    for (int64_t& stride : layout->strides) {
      stride /= run;
    }
  }
  return run * width;
}

}  // namespace

Step prepare(const Machine& machine, const Copy& /*copy*/, const Operation& operation) {
  Layout source = operation.inputs[0];
  Layout target = operation.output();
  const int64_t width = join_runs(source, target);
  const PlaneCopy planes(machine, width, source, target);
  const bool ends_tiny =
      source.rank() > 2 && source.stride(-1) != 1 && source.extent(-1) * source.extent(-2) < 16;
  if (width > 8 || !(ends_tiny || planes.has_tiny_planes())) {
    return {planes};
  }
  return with_bits_of_width(
      width, [&]<typename T>(T) { return prepare_by_table<T>(machine, source, target); });
}

}  // namespace tenon::cpu
