// A task transforms a block of tiles once. Then, for a strip of filters at a time, it multiplies
// each of the 16 positions, transforms back and finishes the sums.

#include "cpu/quantized/winograd.h"

#include <cstring>
#include <numeric>

#include "cpu/gemm/word_gemm.h"
#include "cpu/quantized/requantizer.h"

namespace tenon::cpu {
namespace {

using std::int32_t;

constexpr int64_t positions = 16;
constexpr int64_t strip_columns = max_panel_columns;
constexpr int64_t max_block_tiles = 52;
/// Transforming a tile takes as long as multiplying it by about this many filters.
constexpr double transform_cost = 16;
constexpr double fetch_cost = 8;

class QuantizedWinogradStep {
 public:
  QuantizedWinogradStep(const Machine& machine, const QuantizedGemm& gemm,
                        const Operation& operation)
      : kernels_(machine.kernels),
        window_(gemm.window),
        operation_(operation),
        image_(operation.inputs[0]),
        output_(operation.output()),
        words_(image_.shape[3] / 2),
        filters_(output_.shape[3]),
        down_(ceil_div(output_.shape[1], 2)),
        across_(ceil_div(output_.shape[2], 2)),
        tiles_(output_.shape[0] * down_ * across_),
        threads_(machine.threads_for(static_cast<double>(tiles_ * words_ * filters_))),
        grid_(threads_, 1, {tiles_, 4, max_block_tiles, fetch_cost, transform_cost},
              {filters_, strip_columns, round_up(filters_, strip_columns), fetch_cost}),
        block_tiles_(grid_.most_rows()),
        row_stride_(round_up(words_, 16) | 16),
        // The extra cache line keeps a tile's positions out of each other's cache sets.
        packed_stride_(block_tiles_ * row_stride_ + 16),
        sum_stride_(block_tiles_ * strip_columns + 16),
        finisher_(kernels_, gemm, operation, SumsToFinish::Kind::integers),
        padding_(scratch_.take(words_)),
        packed_(scratch_.take_own(positions * packed_stride_, threads_)),
        excesses_(scratch_.take_own(positions * block_tiles_, threads_)),
        sums_(scratch_.take_own(positions * sum_stride_, threads_)),
        pixels_(scratch_.take_own(4 * block_tiles_ * strip_columns, threads_)) {}

  int64_t scratch_bytes() const { return scratch_.bytes(); }

  void operator()(const Launch& launch) const {
    const Quantization quants = input_quants(operation_, launch);
    std::fill_n(padding_.in<std::uint8_t>(launch), 2 * words_, quants.zero);
    parallel_for(threads_, grid_.count(), [&](int64_t index, int slot) {
      const TaskGrid::Task part = grid_.at(index);
      const Task task{launch, slot, part.first_row, part.rows};
      for (int64_t tile = 0; tile < task.tiles; ++tile) {
        transform_input(task, quants, tile);
      }
      for (int64_t column = part.first_column; column < part.end_column; column += strip_columns) {
        multiply(task, column, std::min(column + strip_columns, filters_));
        finish(task, column, std::min(strip_columns, filters_ - column));
      }
    });
  }

 private:
  struct Task {
    const Launch& launch;
    int slot;
    int64_t first_tile;
    int64_t tiles;

    int32_t* in(const ScratchLayout::Piece& piece) const { return piece.in<int32_t>(launch, slot); }
  };

  void transform_input(const Task& task, const Quantization& quants, int64_t tile) const {
    const int64_t row = (task.first_tile + tile) / across_;
    const int64_t top = row % down_ * 2 - window_[0].pad_begin;
    const int64_t left = (task.first_tile + tile - row * across_) * 2 - window_[1].pad_begin;
    const auto* image =
        task.launch.addresses.input<std::uint8_t>(0) + row / down_ * image_.strides[0];
    std::array<const std::uint8_t*, positions> pixels;
    for (int64_t position = 0; position < positions; ++position) {
      const int64_t y = top + position / 4;
      const int64_t x = left + position % 4;
      const bool is_inside = y >= 0 && y < image_.shape[1] && x >= 0 && x < image_.shape[2];
      pixels[position] = is_inside ? image + (y * image_.shape[2] + x) * 2 * words_
                                   : padding_.in<std::uint8_t>(task.launch);
    }
    kernels_.transform_quants({pixels.data(),
                               2 * words_,
                               flip_of(quants),
                               quants.zero + flip_of(quants),
                               {task.in(packed_) + tile * row_stride_, packed_stride_},
                               task.in(excesses_) + tile * positions});
  }

  /// A strip's 16 matrices follow each other, so the weights are read in the order that they lie.
  void multiply(const Task& task, int64_t first_column, int64_t end_column) const {
    const int32_t* panel =
        task.launch.addresses.input<int32_t>(1) + first_column * positions * words_;
    for (int64_t position = 0; position < positions; ++position) {
      for (int64_t column = first_column; column < end_column; column += kernels_.panel_columns) {
        const int64_t width = std::min(kernels_.panel_columns, end_column - column);
        kernels_.quants.multiply(
            {{task.in(packed_) + position * packed_stride_, row_stride_},
             task.tiles,
             words_,
             panel,
             width,
             {task.in(sums_) + position * sum_stride_ + column - first_column, strip_columns}});
        panel += words_ * width;
      }
    }
  }

  /// Neighbouring tiles make two stretches of pixels, one above the other.
  void finish(const Task& task, int64_t column, int64_t columns) const {
    const int32_t* column_excesses =
        task.launch.addresses.input<int32_t>(1) + positions * words_ * filters_ + column;
    const int64_t lower_row = 2 * block_tiles_ * strip_columns;
    for (int64_t done = 0; done < task.tiles;) {
      const int64_t row = (task.first_tile + done) / across_;
      const int64_t first = task.first_tile + done - row * across_;
      const int64_t count = std::min(across_ - first, task.tiles - done);
      for (int64_t tile = 0; tile < count; ++tile, ++done) {
        kernels_.transform_sums({{task.in(sums_) + done * strip_columns, sum_stride_},
                                 columns,
                                 task.in(excesses_) + done * positions,
                                 {column_excesses, filters_},
                                 {task.in(pixels_) + 2 * tile * strip_columns, strip_columns},
                                 lower_row});
      }
      const int64_t top = row % down_ * 2;
      const int64_t width = output_.shape[2];
      for (int64_t y = top; y < std::min(top + 2, output_.shape[1]); ++y) {
        const int64_t pixel = (row / down_ * output_.shape[1] + y) * width + 2 * first;
        finisher_.finish(task.launch,
                         {pixel, std::min(2 * count, width - 2 * first), column, columns},
                         {task.in(pixels_) + (y - top) * lower_row, strip_columns});
      }
    }
  }

  const Kernels& kernels_;
  const Window& window_;
  const Operation& operation_;
  const Layout& image_;
  const Layout& output_;
  int64_t words_;
  int64_t filters_;
  int64_t down_;
  int64_t across_;
  int64_t tiles_;
  int threads_;
  TaskGrid grid_;
  int64_t block_tiles_;
  int64_t row_stride_;
  int64_t packed_stride_;
  int64_t sum_stride_;
  ScratchLayout scratch_;
  Requantizer finisher_;
  ScratchLayout::Piece padding_;
  ScratchLayout::Piece packed_;
  ScratchLayout::Piece excesses_;
  ScratchLayout::Piece sums_;
  ScratchLayout::Piece pixels_;
};

/// One position of one filter, for each channel. It is four times the usual transform.
std::vector<std::int16_t> transform_filter(const std::int8_t* filter, int64_t channels,
                                           int64_t position) {
  static constexpr std::array<std::array<int, 3>, 4> factors = {
      {{-2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}}};
  std::vector<std::int16_t> values(channels);
  for (size_t tap = 0; tap < 9; ++tap) {
    const int factor = factors[position / 4][tap / 3] * factors[position % 4][tap % 3];
    for (int64_t channel = 0; factor != 0 && channel < channels; ++channel) {
      values[channel] =
          static_cast<std::int16_t>(values[channel] + factor * filter[channel * 9 + tap]);
    }
  }
  return values;
}

}  // namespace

bool suits_quantized_winograd(const Shape& filter_shape, const WeightUse& use) {
  const int64_t filters = filter_shape[0];
  const int64_t channels = filter_shape[1];
  // Four times a sum must fit int32, and the kernels take whole vectors.
  return use.unit_steps && use.dilation == 1 && use.groups == 1 &&
         filter_shape == Shape{filters, channels, 3, 3} && channels <= 1024 && channels % 32 == 0 &&
         filters % 16 == 0 && filters >= 32 && (use.output_pixels == 0 || use.output_pixels >= 36);
}

Weight load_winograd_quants(const Machine& machine, const Tensor& filters) {
  const int64_t count = filters.shape()[0];
  const int64_t channels = filters.shape()[1];
  const int64_t words = channels / 2;
  Weight weight = allocate_weight(positions * (words + 1) * count, winograd_quant_words);
  auto* packed = static_cast<int32_t*>(weight.memory.get());
  int32_t* excesses = packed + positions * words * count;
  for (int64_t first = 0; first < count; first += strip_columns) {
    const int64_t columns = std::min(strip_columns, count - first);
    for (int64_t position = 0; position < positions; ++position, packed += words * columns) {
      pack_word_matrix(machine, words, columns, packed, [&](int64_t column, int32_t* target) {
        const std::vector<std::int16_t> values =
            transform_filter(filters.values<std::int8_t>().data() + (first + column) * channels * 9,
                             channels, position);
        std::memcpy(target, values.data(), words * sizeof(int32_t));
        excesses[position * count + first + column] =
            std::inner_product(values.begin(), values.begin() + words, values.begin() + words, 0);
      });
    }
  }
  return weight;
}

Step prepare_quantized_winograd(const Machine& machine, const QuantizedGemm& gemm,
                                const Operation& operation) {
  const QuantizedWinogradStep step(machine, gemm, operation);
  return {step, step.scratch_bytes()};
}

}  // namespace tenon::cpu
