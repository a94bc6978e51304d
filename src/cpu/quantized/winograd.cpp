// A task transforms a block of tiles once. Then, for a strip of filters at a time, it multiplies
// each of a tile's positions, transforms back and finishes the sums.

#include "cpu/quantized/winograd.h"

#include <cstring>
#include <numeric>

#include "cpu/gemm/word_gemm.h"
#include "cpu/quantized/requantizer.h"

namespace tenon::cpu {
namespace {

using std::int32_t;

constexpr int64_t most_positions = 36;
constexpr int64_t strip_columns = max_panel_columns;
/// A block's tiles have this many positions in all, at most.
constexpr int64_t block_positions = 900;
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
        side_(operation.inputs[1].packing == winograd_2_words ? 2 : 4),
        positions_((side_ + 2) * (side_ + 2)),
        words_(image_.shape[3] / 2),
        filters_(output_.shape[3]),
        down_(ceil_div(output_.shape[1], side_)),
        across_(ceil_div(output_.shape[2], side_)),
        tiles_(output_.shape[0] * down_ * across_),
        threads_(machine.threads_for(static_cast<double>(tiles_ * words_ * filters_ * side_) / 2)),
        grid_(threads_, 1,
              {tiles_, kernels_.int16.row_multiple, block_positions / positions_, fetch_cost,
               transform_cost},
              {filters_, strip_columns, round_up(filters_, strip_columns), fetch_cost}),
        block_tiles_(grid_.most_rows()),
        row_stride_(round_up(words_, 16) | 16),
        // The extra cache line keeps a tile's positions out of each other's cache sets.
        packed_stride_(block_tiles_ * row_stride_ + 16),
        sum_stride_(block_tiles_ * strip_columns + 16),
        finisher_(kernels_, gemm, operation, SumsToFinish::Kind::integers),
        padding_(scratch_.take(words_)),
        packed_(scratch_.take_own(positions_ * packed_stride_, threads_)),
        excesses_(scratch_.take_own(positions_ * block_tiles_, threads_)),
        sums_(scratch_.take_own(positions_ * sum_stride_, threads_)),
        pixels_(scratch_.take_own(side_ * side_ * block_tiles_ * strip_columns, threads_)) {}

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

  int32_t* excesses_of(const Task& task, int64_t tile) const {
    return kernels_.int16.is_crossed() ? task.in(excesses_) + tile * positions_ : nullptr;
  }

  void transform_input(const Task& task, const Quantization& quants, int64_t tile) const {
    const int64_t row = (task.first_tile + tile) / across_;
    const int64_t top = row % down_ * side_ - window_[0].pad_begin;
    const int64_t left = (task.first_tile + tile - row * across_) * side_ - window_[1].pad_begin;
    const auto* image =
        task.launch.addresses.input<std::uint8_t>(0) + row / down_ * image_.strides[0];
    std::array<const std::uint8_t*, most_positions> pixels;
    auto* next = pixels.data();
    const std::uint8_t* padding = padding_.in<std::uint8_t>(task.launch);
    const int64_t height = image_.shape[1];
    const int64_t width = image_.shape[2];
    for (int64_t y = top; y < top + side_ + 2; ++y) {
      for (int64_t x = left; x < left + side_ + 2; ++x) {
        const bool is_inside = y >= 0 && y < height && x >= 0 && x < width;
        *next++ = is_inside ? image + (y * width + x) * 2 * words_ : padding;
      }
    }
    kernels_.transform_quants({side_,
                               pixels.data(),
                               2 * words_,
                               flip_of(quants),
                               quants.zero + flip_of(quants),
                               {task.in(packed_) + tile * row_stride_, packed_stride_},
                               excesses_of(task, tile)});
  }

  /// A strip's matrices follow each other, so the weights are read in the order that they lie.
  void multiply(const Task& task, int64_t first_column, int64_t end_column) const {
    const int32_t* panel =
        task.launch.addresses.input<int32_t>(1) + first_column * positions_ * words_;
    for (int64_t position = 0; position < positions_; ++position) {
      for (int64_t column = first_column; column < end_column; column += kernels_.panel_columns) {
        const int64_t width = std::min(kernels_.panel_columns, end_column - column);
        kernels_.int16.multiply(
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

  /// Neighbouring tiles make stretches of pixels, one above another.
  void finish(const Task& task, int64_t column, int64_t columns) const {
    const int32_t* column_excesses =
        task.launch.addresses.input<int32_t>(1) + positions_ * words_ * filters_ + column;
    const int64_t lower_row = side_ * block_tiles_ * strip_columns;
    for (int64_t done = 0; done < task.tiles;) {
      const int64_t row = (task.first_tile + done) / across_;
      const int64_t first = task.first_tile + done - row * across_;
      const int64_t count = std::min(across_ - first, task.tiles - done);
      for (int64_t tile = 0; tile < count; ++tile, ++done) {
        kernels_.transform_sums({side_,
                                 {task.in(sums_) + done * strip_columns, sum_stride_},
                                 columns,
                                 excesses_of(task, done),
                                 {column_excesses, filters_},
                                 {task.in(pixels_) + side_ * tile * strip_columns, strip_columns},
                                 lower_row});
      }
      const int64_t top = row % down_ * side_;
      const int64_t width = output_.shape[2];
      for (int64_t y = top; y < std::min(top + side_, output_.shape[1]); ++y) {
        const int64_t pixel = (row / down_ * output_.shape[1] + y) * width + side_ * first;
        finisher_.finish(task.launch,
                         {pixel, std::min(side_ * count, width - side_ * first), column, columns},
                         {task.in(pixels_) + (y - top) * lower_row, strip_columns});
      }
    }
  }

  const Kernels& kernels_;
  const Window& window_;
  const Operation& operation_;
  const Layout& image_;
  const Layout& output_;
  int64_t side_;
  int64_t positions_;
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

/// What each tap of a line adds to each position. The rest of the scale, which makes 2 or 24 along
/// each axis, is in the transform of the sums. So a value and an input together still fit int16.
constexpr std::array<std::array<int, 3>, 4> factors_of_2 = {
    {{-2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}}};
constexpr std::array<std::array<int, 3>, 6> factors_of_4 = {
    {{6, 0, 0}, {-1, -1, -1}, {-1, 1, -1}, {1, 2, 4}, {1, -2, 4}, {0, 0, 6}}};

/// One position of one filter, which is given as [tap, channel].
void transform_filter(const std::int8_t* filter, const std::array<int, 3>& down,
                      const std::array<int, 3>& across, std::span<std::int16_t> values) {
  for (size_t tap = 0; tap < 9; ++tap, filter += values.size()) {
    const int factor = down[tap / 3] * across[tap % 3];
    for (size_t channel = 0; factor != 0 && channel < values.size(); ++channel) {
      values[channel] = static_cast<std::int16_t>(values[channel] + factor * filter[channel]);
    }
  }
}

/// No input gives a sum further from zero than this.
int64_t largest_sum(const Tensor& filters) {
  const std::span<const std::int8_t> weights = filters.values<std::int8_t>();
  const size_t length = weights.size() / filters.shape()[0];
  int64_t largest = 0;
  for (size_t first = 0; first < weights.size(); first += length) {
    int total = 0;
    int positive = 0;
    for (const std::int8_t weight : weights.subspan(first, length)) {
      total += weight;
      positive += std::max<std::int8_t>(weight, 0);
    }
    largest = std::max<int64_t>({largest, positive, positive - total});
  }
  return 255 * largest;
}

/// Of an output tile, or 0 for the plain algorithm.
int64_t choose_side(const Kernels& kernels, const Tensor& filters, const WeightUse& use) {
  const int64_t count = filters.shape()[0];
  const int64_t channels = filters.shape()[1];
  // Four times a sum must fit int32, and the kernels take whole vectors.
  if (kernels.int16.multiply == nullptr || !use.unit_steps || use.dilation != 1 ||
      use.groups != 1 || filters.shape() != Shape{count, channels, 3, 3} || channels > 1024 ||
      channels % 32 != 0 || count % 16 != 0 || count < 32) {
    return 0;
  }
  // Large tiles take 72 bytes a filter and channel, which only many pixels repay. Where the size is
  // not fixed, few channels suggest a large image.
  const bool is_large = use.output_pixels == 0
                            ? channels * count <= 128 * 128
                            : use.output_pixels >= 400 && use.least_output_side >= 7;
  if (is_large && largest_sum(filters) < int64_t{1} << 25) {
    return 4;
  }
  // Small tiles save no more than bytes do over int16.
  return kernels.quants.per_word == 2 && (use.output_pixels == 0 || use.output_pixels >= 36) ? 2
                                                                                             : 0;
}

}  // namespace

std::optional<Weight> load_winograd_quants(const Machine& machine, const Tensor& filters,
                                           const WeightUse& use) {
  const int64_t side = choose_side(machine.kernels, filters, use);
  if (side == 0) {
    return std::nullopt;
  }
  const auto* factors = side == 2 ? factors_of_2.data() : factors_of_4.data();
  const int64_t positions = (side + 2) * (side + 2);
  const int64_t count = filters.shape()[0];
  const int64_t channels = filters.shape()[1];
  const int64_t words = channels / 2;
  Weight weight = allocate_weight(positions * (words + 1) * count,
                                  side == 2 ? winograd_2_words : winograd_4_words);
  auto* packed = static_cast<int32_t*>(weight.memory.get());
  int32_t* excesses = packed + positions * words * count;
  std::vector<std::int8_t> by_tap(strip_columns * 9 * channels);
  for (int64_t first = 0; first < count; first += strip_columns) {
    const int64_t columns = std::min(strip_columns, count - first);
    const std::int8_t* given = filters.values<std::int8_t>().data() + first * channels * 9;
    for (int64_t line = 0; line < columns * 9; ++line) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        by_tap[line * channels + channel] = given[(line / 9 * channels + channel) * 9 + line % 9];
      }
    }
    for (int64_t position = 0; position < positions; ++position, packed += words * columns) {
      pack_word_matrix(machine, words, columns, packed, [&](int64_t column, int32_t* target) {
        std::vector<std::int16_t> values(channels);
        transform_filter(by_tap.data() + column * 9 * channels, factors[position / (side + 2)],
                         factors[position % (side + 2)], values);
        std::memcpy(target, values.data(), words * sizeof(int32_t));
        excesses[position * count + first + column] = static_cast<int32_t>(
            std::inner_product(values.begin(), values.begin() + words, values.begin() + words, 0U));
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
