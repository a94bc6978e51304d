// MatMul and Convolution in float64. A task has a block of the result, and packs one panel of the
// right operand, a stretch of K at a time.

#include "cpu/device/native_types.h"
#include "cpu/device/steps.h"
#include "primitives/reference.h"

namespace tenon::cpu {
namespace {

constexpr int64_t kc = 128;
constexpr int64_t mc = 96;
/// The widest panel, and a multiple of the others.
constexpr int64_t nc = max_panel_columns / 2;

struct Task {
  int64_t matrix;
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
};

/// Gives a task's rows of the left operand, from `k` on. It may put them in a buffer of mc x kc.
using LeftRows = std::function<Block<const double>(Addresses, const Task&, int64_t k,
                                                   int64_t k_size, double* buffer)>;

struct Product {
  int64_t rows;
  LeftRows left;
  /// [matrices..., K, columns]
  Layout right;
  /// A convolution's groups lie side by side in the result, and a matmul's matrices follow each
  /// other.
  bool has_groups;
  const Epilogue& epilogue;

  int64_t matrices() const { return element_count(std::span(right.shape).first(right.rank() - 2)); }
};

/// `sums` has rows of `nc`.
void multiply(const Kernels& kernels, const Product& product, Addresses addresses, const Task& task,
              double* sums, double* buffer) {
  const Layout& right = product.right;
  const int64_t width = kernels.float64_panel_columns;
  const int64_t down = right.stride(-2);
  const int64_t across = right.stride(-1);
  const double* matrix = addresses.input<double>(1) +
                         right.offset_at(task.matrix, right.rank() - 2) + task.column * across;
  std::array<double, kc * nc> panel;
  std::fill_n(sums, task.rows * nc, 0);
  for (int64_t k = 0; k < right.extent(-2); k += kc) {
    const int64_t k_size = std::min(kc, right.extent(-2) - k);
    const Block<const double> left = product.left(addresses, task, k, k_size, buffer);
    for (int64_t first = 0; first < task.columns; first += width) {
      const int64_t columns = std::min(width, task.columns - first);
      const double* corner = matrix + k * down + first * across;
      const bool has_whole_lines = columns == width && across == 1;
      const bool reads_in_place = task.rows <= 4 && has_whole_lines;
      for (int64_t line = 0; !reads_in_place && line < k_size; ++line) {
        if (has_whole_lines) {
          std::memcpy(&panel[line * width],
                      reinterpret_cast<const std::byte*>(corner + line * down),
                      width * sizeof(double));
          continue;
        }
        for (int64_t column = 0; column < width; ++column) {
          panel[line * width + column] =
              column < columns ? read_element<double>(corner, line * down + column * across) : 0;
        }
      }
      const Block<const double> packed{panel.data(), width};
      kernels.multiply_float64({left,
                                reads_in_place ? Block<const double>{corner, down} : packed,
                                {sums + first, nc},
                                task.rows,
                                k_size});
    }
    if (k > 0) {
      Interruption::check();
    }
  }
}

void finish(const Product& product, Addresses addresses, const Task& task, const double* sums) {
  const void* bias = addresses.input(Epilogue::bias);
  const void* residual = addresses.input(Epilogue::residual);
  const bool activates = product.epilogue.has_activation();
  const int64_t columns = product.right.extent(-1);
  const int64_t stride = product.has_groups ? product.matrices() * columns : columns;
  const int64_t first_row = task.row + (product.has_groups ? 0 : task.matrix * product.rows);
  const int64_t first_column = task.column + (product.has_groups ? task.matrix * columns : 0);
  for (int64_t row = 0; row < task.rows; ++row) {
    const int64_t first = (first_row + row) * stride + first_column;
    if (bias == nullptr && residual == nullptr && !activates) {
      std::copy_n(sums + row * nc, task.columns, addresses.output<double>() + first);
      continue;
    }
    for (int64_t column = 0; column < task.columns; ++column) {
      double sum = sums[row * nc + column];
      sum += bias != nullptr ? read_element<double>(bias, first_column + column) : 0;
      sum += residual != nullptr ? read_element<double>(residual, first + column) : 0;
      addresses.output<double>()[first + column] =
          activates ? reference::activate(product.epilogue, sum) : sum;
    }
  }
}

Step prepare_product(const Machine& machine, const Product& product) {
  const int64_t columns = product.right.extent(-1);
  const int64_t blocks_across = ceil_div(columns, nc);
  const int64_t blocks = ceil_div(product.rows, mc) * blocks_across;
  const int64_t tasks = product.matrices() * blocks;
  const int64_t vectors = std::min(columns, nc) / 4;
  const auto cycles = static_cast<double>(
      (4 + std::min(product.rows, mc)) * product.right.extent(-2) * (2 + vectors) + 100);
  ScratchLayout scratch;
  const auto buffers = scratch.take_own(product.has_groups ? 2 * mc * kc : 0,
                                        machine.threads_for(static_cast<double>(tasks) * cycles));
  const auto run = [=, &machine](const Launch& launch) {
    machine.for_ranges(tasks, cycles, [&](int64_t begin, int64_t end, int slot) {
      std::array<double, mc * nc> sums;
      for (int64_t index = begin; index < end; ++index) {
        const int64_t row = index % blocks / blocks_across * mc;
        const int64_t column = index % blocks_across * nc;
        const Task task{index / blocks, row, std::min(mc, product.rows - row), column,
                        std::min(nc, columns - column)};
        multiply(machine.kernels, product, launch.addresses, task, sums.data(),
                 buffers.in<double>(launch, slot));
        finish(product, launch.addresses, task, sums.data());
      }
    });
  };
  return {run, scratch.bytes()};
}

/// Copies the windows of a convolution's pixels into rows: channel by channel, and tap by tap.
class WindowsAsRows {
 public:
  WindowsAsRows(const Convolution& convolution, const Operation& operation)
      : window_(convolution.window),
        image_(operation.inputs[0]),
        output_(operation.output()),
        channels_(operation.inputs[1].shape[1]),
        taps_(element_count(std::span(operation.inputs[1].shape).subspan(2))) {}

  Block<const double> operator()(Addresses addresses, const Task& task, int64_t k, int64_t k_size,
                                 double* buffer) const {
    // For each column, how far its tap is from the window's corner along each axis, and in memory.
    std::array<Position, kc> reaches;
    std::array<int64_t, kc> offsets;
    for (int64_t column = 0; column < k_size; ++column) {
      int64_t rest = k + column;
      offsets[column] = task.matrix * channels_ + rest / taps_;
      for (size_t axis = window_.size(); axis-- > 0; rest /= window_[axis].size) {
        reaches[column][axis] = rest % window_[axis].size * window_[axis].dilation;
        offsets[column] += reaches[column][axis] * image_.strides[axis + 1];
      }
    }
    for (int64_t row = 0; row < task.rows; ++row) {
      const Corner corner = corner_of(task.row + row);
      for (int64_t column = 0; column < k_size; ++column) {
        buffer[row * kc + column] =
            corner.is_inside || lies_inside(corner.position, reaches[column])
                ? read_element<double>(addresses.input(0), corner.offset + offsets[column])
                : 0;
      }
    }
    return {buffer, kc};
  }

 private:
  using Position = std::array<int64_t, max_rank>;

  struct Corner {
    Position position{};
    int64_t offset = 0;
    /// The whole window is.
    bool is_inside = true;
  };

  Corner corner_of(int64_t pixel) const {
    Corner corner;
    for (size_t axis = window_.size(); axis-- > 0; pixel /= output_.shape[axis + 1]) {
      const WindowAxis& along = window_[axis];
      const int64_t start = pixel % output_.shape[axis + 1] * along.stride - along.pad_begin;
      corner.position[axis] = start;
      corner.offset += start * image_.strides[axis + 1];
      corner.is_inside &= start >= 0 && start + along.span() <= image_.shape[axis + 1];
    }
    corner.offset += pixel * image_.strides[0];
    return corner;
  }

  bool lies_inside(const Position& corner, const Position& reach) const {
    bool is_inside = true;
    for (size_t axis = 0; axis < window_.size(); ++axis) {
      const int64_t place = corner[axis] + reach[axis];
      is_inside &= place >= 0 && place < image_.shape[axis + 1];
    }
    return is_inside;
  }

  const Window& window_;
  const Layout& image_;
  const Layout& output_;
  int64_t channels_;
  int64_t taps_;
};

}  // namespace

Step prepare_float64(const Machine& machine, const MatMul& matmul, const Operation& operation) {
  const Layout& left = operation.inputs[0];
  const auto in_place = [&left](Addresses addresses, const Task& task, int64_t k, int64_t,
                                double*) {
    const int64_t start = left.offset_at(task.matrix, left.rank() - 2) + task.row * left.stride(-2);
    return Block<const double>{addresses.input<double>(0) + start + k, left.stride(-2)};
  };
  return prepare_product(machine,
                         {left.extent(-2), in_place, operation.inputs[1], false, matmul.epilogue});
}

Step prepare_float64(const Machine& machine, const Convolution& convolution,
                     const Operation& operation) {
  const Layout& filters = operation.inputs[1];
  if (filters.size() == 0) {
    return reference_step(operation);
  }
  const int64_t depth = filters.size() / filters.shape[0];
  const int64_t columns = filters.shape[0] / convolution.groups;
  const Layout right{
      filters.type, {convolution.groups, depth, columns}, {columns * depth, 1, depth}};
  return prepare_product(
      machine, {operation.output().size() / filters.shape[0], WindowsAsRows(convolution, operation),
                right, true, convolution.epilogue});
}

}  // namespace tenon::cpu
