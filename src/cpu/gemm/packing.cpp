#include "cpu/gemm/packing.h"

#include <cmath>
#include <cstring>

#include "cpu/conv/winograd.h"
#include "cpu/device/widening.h"

namespace tenon::cpu {
namespace {

constexpr int64_t float_bytes = sizeof(float);

int64_t taps_of(const Shape& filter_shape) {
  return element_count(std::span(filter_shape).subspan(2));
}

void pack_panel(const Kernels& kernels, const Matrix& panel, float* packed) {
  const int64_t width = round_up(panel.columns, kernels.lanes);
  if (width > panel.columns) {
    std::fill_n(packed, panel.k_size * width, 0.0F);
  }
  if (panel.column_stride != 1) {
    kernels.transpose({panel.data, panel.column_stride}, {packed, width}, panel.columns,
                      panel.k_size);
    return;
  }
  for (int64_t row = 0; row < panel.k_size; ++row) {
    // From a pointer to floats, the compiler would assume their alignment.
    const auto* source = reinterpret_cast<const std::byte*>(panel.data + row * panel.k_stride);
    // A copy of a fixed size needs no call.
    int64_t column = 0;
    for (; column + 16 <= panel.columns; column += 16) {
      std::memcpy(packed + row * width + column, source + column * float_bytes, 16 * float_bytes);
    }
    if (column < panel.columns) {
      std::memcpy(packed + row * width + column, source + column * float_bytes,
                  (panel.columns - column) * float_bytes);
    }
  }
}

/// The file has [filters, channels, taps], and the image is read in the order [taps, channels].
void pack_group(const Machine& machine, const float* filters, int64_t count, int64_t channels,
                int64_t taps, float* packed) {
  const int64_t k_size = channels * taps;
  for_each_panel(machine, k_size, count, [&](int64_t first, int64_t columns) {
    const float* source = filters + first * k_size;
    std::vector<float> reordered(taps == 1 ? 0 : columns * k_size);
    for (int64_t filter = 0; taps > 1 && filter < columns; ++filter) {
      machine.kernels.transpose({source + filter * k_size, taps},
                                {reordered.data() + filter * k_size, channels}, channels, taps);
    }
    pack_panel(machine.kernels, {taps == 1 ? source : reordered.data(), k_size, columns, 1, k_size},
               packed + first * k_size);
  });
}

bool has_narrow_groups(const Kernels& kernels, const Shape& shape, int64_t groups) {
  const int64_t width = shape[1];
  return shape[0] == groups * width && shape[0] >= kernels.lanes && width < kernels.lanes &&
         kernels.lanes % width == 0;
}

void pack_depthwise(const Shape& shape, bool is_spread, const float* filters, float* packed) {
  const int64_t taps = taps_of(shape);
  const int64_t width = shape[1];
  for (int64_t partner = 0; partner < width; ++partner) {
    for (int64_t filter = 0; filter < shape[0]; ++filter) {
      const int64_t channel = is_spread ? partner : (filter ^ partner) & (width - 1);
      const float* source = filters + (filter * width + channel) * taps;
      for (int64_t tap = 0; tap < taps; ++tap) {
        std::memcpy(packed + (partner * taps + tap) * shape[0] + filter,
                    reinterpret_cast<const std::byte*>(source + tap), float_bytes);
      }
    }
  }
}

constexpr int64_t most_piece_rows = 64;

/// Calls work(piece, where it starts among the panels) for pieces of them all, on several threads,
/// and so that memory is read in order.
void for_each_panel_piece(const Machine& machine, const Matrix& matrix,
                          FunctionRef<void(const Matrix&, int64_t)> work) {
  const Kernels& kernels = machine.kernels;
  const bool is_by_rows = matrix.column_stride == 1;
  const int64_t band = is_by_rows ? 16 : most_piece_rows;
  const int64_t bands = ceil_div(matrix.k_size, band);
  const int64_t panel_count = ceil_div(matrix.columns, kernels.panel_columns);
  const auto work_on = [&](int64_t begin, int64_t end, int) {
    for (int64_t piece = begin; piece < end; ++piece) {
      const int64_t row = (is_by_rows ? piece / panel_count : piece % bands) * band;
      const int64_t first =
          (is_by_rows ? piece % panel_count : piece / bands) * kernels.panel_columns;
      const int64_t columns = std::min(kernels.panel_columns, matrix.columns - first);
      work({matrix.data + row * matrix.k_stride + first * matrix.column_stride,
            std::min(band, matrix.k_size - row), columns, matrix.k_stride, matrix.column_stride},
           first * matrix.k_size + row * round_up(columns, kernels.lanes));
    }
  };
  machine.for_ranges(bands * panel_count, static_cast<double>(band * kernels.panel_columns),
                     work_on);
}

/// It may be false for weights whose sum overflows, too.
bool are_finite(const Kernels& kernels, const float* weights, int64_t count) {
  return std::isfinite(kernels.reduce_row(Reduce::Kind::sum, weights, count));
}

/// False if that changes any bit of it, or it is not finite.
bool pack_as_halves(const Kernels& kernels, const Matrix& piece, ElementType type,
                    std::uint16_t* halves) {
  std::array<std::array<float, most_piece_rows * max_panel_columns>, 2> floats;
  const int64_t count = packed_floats(kernels, piece.k_size, piece.columns);
  pack_panel(kernels, piece, floats[0].data());
  kernels.narrow_row(type, floats[0].data(), halves, count);
  kernels.widen_row(type, halves, floats[1].data(), count);
  return std::memcmp(floats[0].data(), floats[1].data(), count * float_bytes) == 0 &&
         are_finite(kernels, floats[0].data(), count);
}

/// Nothing unless a half type holds every weight. Its corner decides for most matrices.
std::optional<Weight> load_half_panels(const Machine& machine, const Matrix& matrix) {
  const Kernels& kernels = machine.kernels;
  // Smaller ones stay in the cache.
  constexpr int64_t least_weights = 64 * 1024;
  if (!kernels.reads_half_panels || matrix.k_size * matrix.columns < least_weights) {
    return std::nullopt;
  }
  constexpr int64_t corner_side = 16;
  Matrix corner = matrix;
  corner.k_size = std::min(corner_side, matrix.k_size);
  corner.columns = std::min(corner_side, matrix.columns);
  for (const Packing packing : {bfloat16_panels, float16_panels}) {
    const ElementType type = type_of_panels(packing);
    if (std::array<std::uint16_t, corner_side * corner_side> trial;
        !pack_as_halves(kernels, corner, type, trial.data())) {
      continue;
    }
    Weight weight =
        allocate_weight(packed_floats(kernels, matrix.k_size, matrix.columns) / 2, packing);
    auto* halves = static_cast<std::uint16_t*>(weight.memory.get());
    std::atomic<bool> is_exact = true;
    for_each_panel_piece(machine, matrix, [&](const Matrix& piece, int64_t start) {
      if (is_exact && !pack_as_halves(kernels, piece, type, halves + start)) {
        is_exact = false;
      }
    });
    if (is_exact) {
      return weight;
    }
  }
  return std::nullopt;
}

/// One matrix, or a stack of them, which are packed one after another.
Weight load_matrices(const Machine& machine, const Tensor& tensor, const WeightUse& use) {
  const bool transposed = use.kind != WeightUse::Kind::right_matrix;
  const int64_t height = *(tensor.shape().end() - 2);
  const int64_t width = tensor.shape().back();
  const auto* data = static_cast<const float*>(tensor.data());
  const Matrix whole =
      transposed ? Matrix{data, width, height, 1, width} : Matrix{data, height, width, width, 1};
  if (machine.uses_bfloat16 && use.may_round && tensor.type() == ElementType::float32) {
    return load_bfloat16_matrix(machine, whole);
  }
  if (use.may_round && tensor.type() == ElementType::float32) {
    if (std::optional<Weight> weight = load_half_panels(machine, whole)) {
      return std::move(*weight);
    }
  }
  const int64_t count = tensor.size() / (height * width);
  const int64_t floats = packed_floats(machine.kernels, whole.k_size, whole.columns);
  Weight weight = allocate_weight(checked_multiply(count, floats), panels);
  std::atomic<bool> is_finite = true;
  for (int64_t index = 0; index < count; ++index) {
    float* packed = static_cast<float*>(weight.memory.get()) + index * floats;
    Matrix matrix = whole;
    matrix.data += index * height * width;
    for_each_panel_piece(machine, matrix, [&](const Matrix& piece, int64_t start) {
      pack_panel(machine.kernels, piece, packed + start);
      if (!are_finite(machine.kernels, packed + start,
                      packed_floats(machine.kernels, piece.k_size, piece.columns))) {
        is_finite = false;
      }
    });
  }
  if (!is_finite && tensor.type() == ElementType::float32) {
    weight.packing = nonfinite_panels;
  }
  return weight;
}

Weight load_filters(const Machine& machine, const Tensor& tensor, const WeightUse& use) {
  const Packing packing = choose_filter_packing(machine.kernels, tensor.type(), tensor.shape(),
                                                use.groups, use.unit_steps);
  if (packing == panels && tensor.type() == ElementType::float32) {
    if (std::optional<Weight> weight = load_winograd_filters(machine, tensor, use)) {
      return std::move(*weight);
    }
  }
  Weight weight = allocate_weight(
      packed_filter_floats(machine.kernels, packing, tensor.shape(), use.groups), packing);
  pack_filters(machine, packing, tensor.shape(), use.groups,
               static_cast<const float*>(tensor.data()), static_cast<float*>(weight.memory.get()));
  if (packing == panels && tensor.type() == ElementType::float32 &&
      !are_finite(machine.kernels, static_cast<const float*>(weight.memory.get()),
                  weight.bytes / float_bytes)) {
    weight.packing = nonfinite_panels;
  }
  return weight;
}

/// The tensor itself, unless it is of a half type.
Tensor widened(const Tensor& tensor) {
  if (!is_half(tensor.type())) {
    return tensor;
  }
  Tensor wide(ElementType::float32, tensor.shape());
  const Tensor aligned = tensor.clone();
  widen(tensor.type(), static_cast<const std::uint16_t*>(aligned.data()),
        wide.values<float>().data(), wide.size());
  return wide;
}

}  // namespace

int64_t packed_floats(const Kernels& kernels, int64_t k_size, int64_t columns) {
  return checked_multiply(k_size, round_up(columns, kernels.lanes));
}

void pack_matrix(const Kernels& kernels, const Matrix& matrix, float* packed) {
  for (int64_t first = 0; first < matrix.columns; first += kernels.panel_columns) {
    Matrix panel = matrix;
    panel.data += first * matrix.column_stride;
    panel.columns = std::min(kernels.panel_columns, matrix.columns - first);
    pack_panel(kernels, panel, packed + first * matrix.k_size);
  }
}

void pack_on_threads(const Machine& machine, const Matrix& matrix, float* packed) {
  for_each_panel_piece(machine, matrix, [&](const Matrix& piece, int64_t start) {
    pack_panel(machine.kernels, piece, packed + start);
  });
}

void for_each_panel(const Machine& machine, int64_t k_size, int64_t columns,
                    FunctionRef<void(int64_t, int64_t)> work) {
  const int64_t width = machine.kernels.panel_columns;
  machine.for_ranges(ceil_div(columns, width), static_cast<double>(k_size * width),
                     [&](int64_t begin, int64_t end, int) {
                       for (int64_t first = begin * width; first < end * width; first += width) {
                         work(first, std::min(width, columns - first));
                       }
                     });
}

bool is_depthwise(const Shape& filter_shape, int64_t groups) {
  return groups > 1 && filter_shape[0] == groups && filter_shape[1] == 1;
}

bool spreads_channels(const Kernels& kernels, const Shape& shape, int64_t groups) {
  const int64_t group_filters = shape[0] / groups;
  return groups > 1 && group_filters <= kernels.lanes / 2 && group_filters * shape[1] <= 16 &&
         !is_depthwise(shape, groups) && !has_narrow_groups(kernels, shape, groups);
}

Packing choose_filter_packing(const Kernels& kernels, ElementType type, const Shape& shape,
                              int64_t groups, bool has_unit_steps) {
  if (type == ElementType::int32) {
    return panels;
  }
  // A filter of one channel, as for a grey image or a sound, runs on neighbouring pixels.
  const bool is_single = shape[0] * shape[1] == 1 && has_unit_steps;
  return is_depthwise(shape, groups) || has_narrow_groups(kernels, shape, groups) || is_single ||
                 spreads_channels(kernels, shape, groups)
             ? depthwise
             : panels;
}

int64_t packed_filter_floats(const Kernels& kernels, Packing packing, const Shape& shape,
                             int64_t groups) {
  return packing == depthwise
             ? element_count(shape)
             : groups * packed_floats(kernels, taps_of(shape) * shape[1], shape[0] / groups);
}

void pack_filters(const Machine& machine, Packing packing, const Shape& shape, int64_t groups,
                  const float* filters, float* packed) {
  const int64_t taps = taps_of(shape);
  if (packing == depthwise) {
    pack_depthwise(shape, spreads_channels(machine.kernels, shape, groups), filters, packed);
    return;
  }
  const int64_t count = shape[0] / groups;
  const int64_t k_size = shape[1] * taps;
  for (int64_t group = 0; group < groups; ++group) {
    pack_group(machine, filters + group * count * k_size, count, shape[1], taps,
               packed + group * packed_floats(machine.kernels, k_size, count));
  }
}

Weight allocate_weight(int64_t words, Packing packing) {
  const int64_t bytes = checked_multiply(words, float_bytes);
  return {allocate_long_lived(bytes), packing, bytes};
}

Weight load_unpacked(const Tensor& tensor) {
  const auto bytes = static_cast<int64_t>(tensor.byte_size());
  Weight weight{allocate_long_lived(bytes), unpacked, bytes};
  std::copy_n(static_cast<const std::byte*>(tensor.data()), bytes,
              static_cast<std::byte*>(weight.memory.get()));
  return weight;
}

Weight load_weight(const Machine& machine, const Tensor& tensor, const WeightUse& use) {
  const ElementType type = tensor.type();
  const bool has_kernels = tensor.size() > 0 && (type == ElementType::float32 ||
                                                 type == ElementType::int32 || is_half(type));
  switch (use.kind) {
    case WeightUse::Kind::plain:
      return load_unpacked(tensor);
    case WeightUse::Kind::quantized_filter:
      return load_quant_filters(machine, tensor, use);
    case WeightUse::Kind::filter:
      return has_kernels ? load_filters(machine, widened(tensor), use) : load_unpacked(tensor);
    default:
      return has_kernels ? load_matrices(machine, widened(tensor), use) : load_unpacked(tensor);
  }
}

}  // namespace tenon::cpu
