// A task takes a block of neighbouring pixels, which is a part of a row or several whole ones, and
// a strip of channels. Its sums wait in the L1 cache until they are finished.

#include "cpu/quantized/depthwise.h"

#include "cpu/gemm/packing.h"
#include "cpu/quantized/requantizer.h"
#include "primitives/window.h"

namespace tenon::cpu {
namespace {

using std::int32_t;

constexpr int64_t strip_channels = 64;
constexpr int64_t block_pixels = 64;
constexpr int64_t tile_pixels = QuantizedStretch::tile_pixels;

class DepthwiseStep {
 public:
  DepthwiseStep(const Machine& machine, const QuantizedGemm& gemm, const Operation& operation)
      : machine_(machine),
        operation_(operation),
        along_(gemm.window.back()),
        across_(gemm.window.begin(), gemm.window.end() - 1),
        channels_(gemm.groups),
        width_(operation.output().extent(-2)),
        rows_(operation.output().size() / (width_ * channels_)),
        pieces_(ceil_div(width_, block_pixels)),
        piece_pixels_(round_up(ceil_div(width_, pieces_), tile_pixels)),
        block_rows_(std::max<int64_t>(block_pixels / width_, 1)),
        finisher_(machine.kernels, gemm, operation, SumsToFinish::Kind::integers) {
    // Where most columns under a stretch meet no tap, each tap gets a run of its own.
    const int64_t reach =
        checked_add(checked_multiply(piece_pixels_ - 1, along_.stride), along_.span());
    is_sparse_ = reach > along_.size * piece_pixels_;
    run_length_ = is_sparse_ ? piece_pixels_ : reach;
    const int64_t vectors = 4 * (is_sparse_ ? along_.size : 1) * run_length_;
    woven_ = scratch_.take_own(checked_multiply(line_words(), vectors * machine.kernels.lanes),
                               machine.threads);
    sums_ = scratch_.take_own((block_pixels + tile_pixels) * strip_channels, machine.threads);
  }

  int64_t scratch_bytes() const { return scratch_.bytes(); }

  void operator()(const Launch& launch) const {
    const Quantization quants = input_quants(operation_, launch);
    const int64_t strips = ceil_div(channels_, strip_channels);
    const int64_t vectors = ceil_div(std::min(channels_, strip_channels), machine_.kernels.lanes);
    const auto cycles = static_cast<double>(block_rows_ * piece_pixels_ * vectors *
                                            (4 + line_words() * along_.size));
    machine_.for_ranges(ceil_div(rows_, block_rows_) * pieces_ * strips, cycles,
                        [&](int64_t begin, int64_t end, int slot) {
                          PixelBlock block;
                          for (int64_t task = begin; task < end; ++task) {
                            if (task == begin || task % strips == 0) {
                              locate(launch, task / strips, block);
                            }
                            convolve(launch, quants, block, task % strips * strip_channels, slot);
                          }
                        });
  }

 private:
  struct PixelBlock {
    /// In the whole batch.
    int64_t first_pixel = 0;
    /// Of each row.
    int64_t pixels = 0;
    CountedVector<QuantizedStretch::Columns> runs;
    CountedVector<QuantizedStretch::Lines> lines;
    /// Where each row's lines end.
    std::vector<size_t> line_ends;
  };

  int64_t per_word() const { return machine_.kernels.quants.per_word; }
  int64_t line_words() const { return ceil_div(tap_count(across_), per_word()); }
  int64_t column_step() const { return is_sparse_ ? along_.stride : 1; }

  void locate(const Launch& launch, int64_t number, PixelBlock& block) const {
    const int64_t first_row = number / pieces_ * block_rows_;
    const int64_t first = number % pieces_ * piece_pixels_;
    block.first_pixel = first_row * width_ + first;
    block.pixels = std::min(piece_pixels_, width_ - first);
    block.runs.clear();
    for (int64_t tap = 0; tap < (is_sparse_ ? along_.size : 1); ++tap) {
      const int64_t start = first * along_.stride + tap * along_.dilation - along_.pad_begin;
      const int64_t inside = steps_within(-start, column_step(), run_length_);
      const int64_t outside =
          steps_within(operation_.inputs[0].extent(-2) - start, column_step(), run_length_);
      block.runs.push_back(
          {inside, outside, inside < outside ? start + inside * column_step() : 0});
    }
    block.lines.clear();
    block.line_ends.clear();
    for (int64_t row = first_row; row < std::min(first_row + block_rows_, rows_); ++row) {
      add_lines(launch, row, block.lines);
      block.line_ends.push_back(block.lines.size());
    }
  }

  /// Those of a row's window that do not lie wholly in the padding.
  void add_lines(const Launch& launch, int64_t row,
                 CountedVector<QuantizedStretch::Lines>& all) const {
    const int64_t count = tap_count(across_);
    const int64_t bits = 32 / per_word();
    const int64_t stride = along_.size * round_up(channels_, machine_.kernels.lanes);
    for (int64_t first = 0; first < count; first += per_word()) {
      QuantizedStretch::Lines lines{
          {}, 0, launch.addresses.input<int32_t>(1) + first / per_word() * stride};
      for (int64_t part = 0; part < std::min(per_word(), count - first); ++part) {
        const Tap at =
            locate_tap(across_, operation_.inputs[0], operation_.output(), row, first + part);
        if (at.place == Tap::Place::inside) {
          const std::uint8_t* pixels = launch.addresses.input<std::uint8_t>(0) + at.offset;
          std::fill(lines.rows.begin() + (lines.kept == 0 ? 0 : part), lines.rows.end(), pixels);
          lines.kept |= ((1U << bits) - 1) << part * bits;
        }
      }
      if (lines.kept != 0) {
        all.push_back(lines);
      }
    }
  }

  void convolve(const Launch& launch, const Quantization& quants, const PixelBlock& block,
                int64_t channel, int slot) const {
    const Block<int32_t> sums{sums_.in<int32_t>(launch, slot), strip_channels};
    QuantizedStretch stretch{
        .runs = block.runs,
        .run_length = run_length_,
        .column_step = column_step(),
        .taps = along_.size,
        .tap_step = is_sparse_ ? run_length_ : along_.dilation,
        .pixel_step = is_sparse_ ? 1 : along_.stride,
        .pixels = block.pixels,
        .width = operation_.inputs[0].extent(-2),
        .channels = channels_,
        .first_channel = channel,
        .channel_count = std::min(strip_channels, channels_ - channel),
        .flip = machine_.kernels.quants.flip_for(quants),
        .zero = machine_.kernels.quants.zero_for(quants),
        .weight_zeros = launch.addresses.input<int32_t>(QuantizedGemm::weight_zeros),
        .woven = woven_.in<int32_t>(launch, slot),
        .sums = sums};
    size_t first = 0;
    for (const size_t end : block.line_ends) {
      stretch.lines = std::span(block.lines).subspan(first, end - first);
      machine_.kernels.convolve_quants(stretch);
      stretch.sums.data += block.pixels * strip_channels;
      first = end;
    }
    finisher_.finish(launch,
                     {block.first_pixel, std::ssize(block.line_ends) * block.pixels, channel,
                      stretch.channel_count},
                     sums);
  }

  const Machine& machine_;
  const Operation& operation_;
  WindowAxis along_;
  /// The window without its last axis finds the input rows.
  Window across_;
  int64_t channels_;
  int64_t width_;
  int64_t rows_;
  int64_t pieces_;
  int64_t piece_pixels_;
  int64_t block_rows_;
  Requantizer finisher_;
  bool is_sparse_ = false;
  int64_t run_length_ = 0;
  ScratchLayout scratch_;
  ScratchLayout::Piece woven_;
  ScratchLayout::Piece sums_;
};

}  // namespace

Weight load_depthwise_quants(const Machine& machine, const Tensor& filters) {
  const int64_t channels = filters.shape()[0];
  const int64_t taps = filters.shape().back();
  const int64_t lines = filters.size() / (channels * taps);
  const int64_t stride = round_up(channels, machine.kernels.lanes);
  const int64_t per_word = machine.kernels.quants.per_word;
  const int64_t bits = 32 / per_word;
  const int64_t words = ceil_div(lines, per_word) * taps * stride;
  Weight weight = allocate_weight(words, depthwise);
  auto* packed = static_cast<std::uint32_t*>(weight.memory.get());
  std::fill_n(packed, words, 0);
  const std::int8_t* given = filters.values<std::int8_t>().data();
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t line = 0; line < lines; ++line) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const std::uint32_t part = static_cast<std::uint16_t>(*given++) & ((1U << bits) - 1);
        packed[(line / per_word * taps + tap) * stride + channel] |= part << line % per_word * bits;
      }
    }
  }
  return weight;
}

Step prepare_quantized_depthwise(const Machine& machine, const QuantizedGemm& gemm,
                                 const Operation& operation) {
  const DepthwiseStep step(machine, gemm, operation);
  return {step, step.scratch_bytes()};
}

}  // namespace tenon::cpu
