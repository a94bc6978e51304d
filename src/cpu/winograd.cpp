// The tiles are taken in chunks that fit in the cache. Each chunk is transformed, multiplied (one
// matmul for each position of a tile) and transformed back.

#include "cpu/winograd.h"

#include <cstring>

#include "cpu/gemm.h"
#include "cpu/winograd_points.h"

namespace tenon::cpu {
namespace {

constexpr int64_t max_side = 6;
/// A chunk's transformed inputs and outputs, for each thread.
constexpr int64_t chunk_floats = 128 * 1024;
/// Fewer tiles than this do not repay reading the filters once more.
constexpr int64_t least_chunk_tiles = 48;

int64_t tile_size(Packing packing) {
  return packing == winograd_2 ? 2 : 4;
}

/// Row i evaluates a filter's three taps, as a polynomial, at point i, and divides by the product
/// of that point's distances to the others. The last row is the point at infinity.
std::vector<std::array<double, 3>> filter_transform(Packing packing) {
  const std::vector<double> points =
      packing == winograd_2
          ? std::vector<double>{0, 1, -1}
          : std::vector<double>{0, winograd_near, -winograd_near, winograd_far, -winograd_far};
  std::vector<std::array<double, 3>> rows;
  for (const double point : points) {
    double distances = 1;
    for (const double other : points) {
      distances *= other == point ? 1 : point - other;
    }
    rows.push_back({1 / distances, point / distances, point * point / distances});
  }
  rows.push_back({0, 0, 1});
  return rows;
}

class WinogradStep {
 public:
  WinogradStep(const Machine& machine, const Convolution& convolution, const Operation& operation)
      : machine_(machine),
        convolution_(convolution),
        image_(operation.inputs[0]),
        output_(operation.output()),
        size_(tile_size(static_cast<Packing>(operation.inputs[1].packing))),
        positions_((size_ + 2) * (size_ + 2)),
        channels_(image_.shape[3]),
        filters_(output_.shape[3]),
        tiles_down_(ceil_div(output_.shape[1], size_)),
        tiles_across_(ceil_div(output_.shape[2], size_)),
        tiles_(output_.shape[0] * tiles_down_ * tiles_across_),
        // The extra cache line keeps neighbouring tiles out of each other's cache sets.
        input_stride_(positions_ * channels_ + 16),
        output_stride_(positions_ * filters_ + 16),
        chunk_tiles_(choose_chunk()),
        chunk_gemm_(gemm_for(chunk_tiles_)),
        last_gemm_(gemm_for(tiles_ - (tiles_ - 1) / chunk_tiles_ * chunk_tiles_)),
        inputs_(scratch_.take(chunk_tiles_ * input_stride_)),
        outputs_(scratch_.take(chunk_tiles_ * output_stride_)),
        zeros_(scratch_.take(channels_)) {}

  int64_t scratch_bytes() const { return scratch_.bytes(); }

  void operator()(const Launch& launch) const {
    std::fill_n(zeros_.in(launch), channels_, 0.0F);
    for (int64_t first = 0; first < tiles_; first += chunk_tiles_) {
      const int64_t count = std::min(chunk_tiles_, tiles_ - first);
      for_each_tile(count, channels_, [&](int64_t i) {
        transform_input(launch, first + i, inputs_.in(launch) + i * input_stride_);
      });
      multiply(launch, count == chunk_tiles_ ? chunk_gemm_ : last_gemm_);
      for_each_tile(count, filters_, [&](int64_t i) {
        transform_output(launch, first + i, outputs_.in(launch) + i * output_stride_);
      });
    }
  }

 private:
  /// The image and the output pixel at which a tile starts.
  struct Corner {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  Corner corner_of(int64_t tile) const {
    const int64_t row = tile / tiles_across_;
    return {row / tiles_down_, row % tiles_down_ * size_, tile % tiles_across_ * size_};
  }

  int64_t choose_chunk() const {
    const int64_t fitting = machine_.threads * chunk_floats / (input_stride_ + output_stride_);
    const int64_t chunks = std::max<int64_t>(tiles_ / std::max(fitting, least_chunk_tiles), 1);
    return ceil_div(tiles_, chunks);
  }

  Gemm gemm_for(int64_t tiles) const {
    return {machine_, {positions_, tiles, filters_, {{0, channels_}}}};
  }

  void for_each_tile(int64_t count, int64_t channels, FunctionRef<void(int64_t)> work) const {
    machine_.for_ranges(count, static_cast<double>(positions_ * channels) / 2,
                        [&](int64_t begin, int64_t end, int) {
                          for (int64_t tile = begin; tile < end; ++tile) {
                            work(tile);
                          }
                        });
  }

  void transform_input(const Launch& launch, int64_t tile, float* transformed) const {
    const Corner corner = corner_of(tile);
    const float* image = launch.addresses.input<float>(0) + corner.image * image_.strides[0];
    std::array<const float*, max_side * max_side> pixels{};
    size_t next = 0;
    for (int64_t row = 0; row < size_ + 2; ++row) {
      for (int64_t column = 0; column < size_ + 2; ++column) {
        const int64_t y = corner.y + row - convolution_.window[0].pad_begin;
        const int64_t x = corner.x + column - convolution_.window[1].pad_begin;
        const bool inside = y >= 0 && y < image_.shape[1] && x >= 0 && x < image_.shape[2];
        pixels[next++] = inside ? image + y * image_.strides[1] + x * channels_ : zeros_.in(launch);
      }
    }
    machine_.kernels.winograd_input(size_, {pixels.data(), channels_, transformed});
  }

  void multiply(const Launch& launch, const Gemm& gemm) const {
    const auto locate_rows = [&](int64_t position, int64_t tile, std::span<const float*> rows) {
      for (const float*& row : rows) {
        row = inputs_.in(launch) + tile++ * input_stride_ + position * channels_;
      }
    };
    gemm.run({.locate_rows = locate_rows,
              .packed = launch.addresses.input<float>(1),
              .output = {outputs_.in(launch), output_stride_},
              .output_batch_stride = filters_});
  }

  void transform_output(const Launch& launch, int64_t tile, const float* transformed) const {
    const Corner corner = corner_of(tile);
    const Addresses addresses = launch.addresses;
    const Epilogue& epilogue = convolution_.epilogue;
    const int64_t rows = std::min(size_, output_.shape[1] - corner.y);
    const int64_t columns = std::min(size_, output_.shape[2] - corner.x);
    const int64_t start =
        corner.image * output_.strides[0] + corner.y * output_.strides[1] + corner.x * filters_;
    std::array<int64_t, 16> offsets{};
    offsets.fill(-1);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        offsets[row * size_ + column] = start + row * output_.strides[1] + column * filters_;
      }
    }
    auto* output = addresses.output<float>();
    machine_.kernels.winograd_output(
        size_,
        {transformed, filters_, offsets.data(), output, addresses.input<float>(Epilogue::bias),
         addresses.input<float>(Epilogue::residual), epilogue.low, epilogue.high});
    if (epilogue.function) {
      const int64_t stride = output_.strides[1];
      machine_.kernels.unary(*epilogue.function, {output + start, stride}, {output + start, stride},
                             rows, columns * filters_);
    }
  }

  const Machine& machine_;
  const Convolution& convolution_;
  const Layout& image_;
  const Layout& output_;
  int64_t size_;
  int64_t positions_;
  int64_t channels_;
  int64_t filters_;
  int64_t tiles_down_;
  int64_t tiles_across_;
  int64_t tiles_;
  int64_t input_stride_;
  int64_t output_stride_;
  int64_t chunk_tiles_;
  Gemm chunk_gemm_;
  Gemm last_gemm_;
  ScratchLayout scratch_;
  ScratchLayout::Piece inputs_;
  ScratchLayout::Piece outputs_;
  ScratchLayout::Piece zeros_;
};

}  // namespace

std::optional<Packing> choose_winograd(const Shape& filter_shape, const WeightUse& use) {
  const int64_t filters = filter_shape[0];
  const int64_t channels = filter_shape[1];
  const bool fits = use.unit_steps && use.groups == 1 &&
                    filter_shape == Shape{filters, channels, 3, 3} && filters % 16 == 0 &&
                    channels % 16 == 0;
  // With few channels the transforms cost more than they save, and with few pixels the filters do.
  if (!fits || std::min(filters, channels) < 32 ||
      (use.output_pixels > 0 && use.output_pixels < 36)) {
    return std::nullopt;
  }
  // Where the size is free, many channels suggest a late layer, whose image is small.
  const bool is_small =
      use.output_pixels > 0 ? use.output_pixels < 144 : filters * channels >= 512 * 512;
  return is_small ? winograd_2 : winograd_4;
}

int64_t winograd_positions(Packing packing) {
  const int64_t side = tile_size(packing) + 2;
  return side * side;
}

void pack_winograd_filters(const Machine& machine, Packing packing, const Shape& shape,
                           const float* filters, float* packed) {
  const std::vector<std::array<double, 3>> transform = filter_transform(packing);
  const int64_t side = std::ssize(transform);
  const int64_t count = shape[0];
  const int64_t channels = shape[1];
  const int64_t panel_columns = machine.kernels.panel_columns;
  machine.for_ranges(
      channels, static_cast<double>(count * side * side * 4), [&](int64_t begin, int64_t end, int) {
        // [position, filter] for one channel. It is then dealt out to the panels in whole rows.
        std::vector<float> transformed(side * side * count);
        for (int64_t channel = begin; channel < end; ++channel) {
          for (int64_t filter = 0; filter < count; ++filter) {
            std::array<float, 9> taps{};
            std::memcpy(taps.data(), filters + (filter * channels + channel) * 9, sizeof taps);
            for (int64_t y = 0; y < side; ++y) {
              std::array<double, 3> line{};
              for (size_t x = 0; x < 3; ++x) {
                line[x] = transform[y][0] * taps[x] + transform[y][1] * taps[3 + x] +
                          transform[y][2] * taps[6 + x];
              }
              for (int64_t x = 0; x < side; ++x) {
                transformed[(y * side + x) * count + filter] =
                    static_cast<float>(transform[x][0] * line[0] + transform[x][1] * line[1] +
                                       transform[x][2] * line[2]);
              }
            }
          }
          for (int64_t position = 0; position < side * side; ++position) {
            for (int64_t first = 0; first < count; first += panel_columns) {
              const int64_t width = std::min(panel_columns, count - first);
              std::copy_n(transformed.data() + position * count + first, width,
                          packed + (position * count + first) * channels + channel * width);
            }
          }
        }
      });
}

Step prepare_winograd(const Machine& machine, const Convolution& convolution,
                      const Operation& operation) {
  const WinogradStep step(machine, convolution, operation);
  return {step, step.scratch_bytes()};
}

}  // namespace tenon::cpu
