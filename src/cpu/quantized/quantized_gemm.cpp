// QuantizedProduct. The kernels multiply the codes as they are packed, and the zero points come off
// afterwards, through a term for each row and one for each column.

#include "cpu/quantized/quantized_gemm.h"

#include <cstring>
#include <numeric>

#include "cpu/conv/depthwise.h"
#include "cpu/conv/window_rows.h"
#include "cpu/device/steps.h"
#include "cpu/gemm/word_gemm.h"
#include "cpu/quantized/requantizer.h"
#include "cpu/quantized/winograd.h"

namespace tenon::cpu {
namespace {

using std::int32_t;
using std::uint8_t;

/// Sums of this many products of 9-bit numbers are still exact in float32.
constexpr int64_t max_float_taps = 256;

bool packs_int16(const Kernels& kernels) {
  return kernels.codes.per_word == 2;
}

class WordStep {
 public:
  WordStep(const Machine& machine, const QuantizedProduct& product, const Operation& operation)
      : machine_(machine),
        operation_(operation),
        channels_(operation.inputs[0].extent(-1) / product.groups),
        filters_(operation.output().extent(-1) / product.groups),
        depth_(operation.inputs[1].size() / operation.output().extent(-1)),
        rows_(product.window, product.groups, operation.inputs[0], operation.output(), scratch_),
        gemm_(machine, machine.kernels.codes, product.groups, rows_.starts().size(), depth_,
              filters_, scratch_),
        finisher_(machine.kernels, product, operation, SumsToFinish::Kind::integers),
        panel_words_(product.groups * packed_floats(machine.kernels, gemm_.words(), filters_)),
        row_terms_(scratch_.take_own(2 * gemm_.most_rows(), gemm_.threads())) {}

  int64_t scratch_bytes() const { return scratch_.bytes(); }

  void operator()(const Launch& launch) const {
    const Quantization codes = input_codes(operation_, launch);
    const int shift = machine_.kernels.codes.has_signed_rows ? 128 : 0;
    const auto* start =
        static_cast<const uint8_t*>(rows_.padded_image(machine_, launch, codes.zero));
    const CodeRows image{{start, rows_.starts().stride(-1)},
                         0,
                         rows_.segments(),
                         depth_,
                         static_cast<uint8_t>(flip_of(codes) ^ shift),
                         codes.zero + flip_of(codes) - shift,
                         operation_.inputs[QuantizedProduct::weight_zeros].is_present()};
    const auto* weights = launch.addresses.input<int32_t>(1);
    const bool is_int16 = packs_int16(machine_.kernels);
    gemm_.run(
        launch, weights,
        [&](const WordGemm::Rows& rows, Block<int32_t> packed) {
          return is_ready(image, rows) ? in_place(image, rows) : pack(launch, image, rows, packed);
        },
        [&](const WordGemm::Rows& rows, int64_t column, int64_t columns, Block<int32_t> sums) {
          const int64_t filter = rows.group * filters_ + column;
          const SumTerms terms{
              is_int16 || image.wants_sum ? row_terms_.in<RowTerms>(launch, rows.slot) : nullptr,
              weights + panel_words_ + filter, is_int16 ? 1 : image.zero};
          finisher_.finish(launch, {rows.first, rows.count, filter, columns}, sums, terms);
        });
  }

 private:
  /// True if the rows are whole words as they lie, and the kernel reads nothing outside the image.
  bool is_ready(const CodeRows& image, const WordGemm::Rows& rows) const {
    const Layout& starts = rows_.starts();
    const WordFormat& format = machine_.kernels.codes;
    const bool is_as_packed = format.per_word == 4 && image.flip == 0 && !image.wants_sum &&
                              image.segments.size() == 1 && 4 * gemm_.words() == depth_;
    const bool is_aligned =
        channels_ % 4 == 0 && reinterpret_cast<std::uintptr_t>(image.codes.data) % 4 == 0;
    return is_as_packed && is_aligned && starts.rank() == 1 &&
           rows.first + round_up(rows.count, format.row_multiple) <= starts.size();
  }

  Block<const int32_t> in_place(const CodeRows& image, const WordGemm::Rows& rows) const {
    const auto [start, stride] = image.codes;
    return {reinterpret_cast<const int32_t*>(start + rows.group * channels_ + rows.first * stride),
            stride / 4};
  }

  Block<const int32_t> pack(const Launch& launch, const CodeRows& image, const WordGemm::Rows& rows,
                            Block<int32_t> packed) const {
    auto* terms = row_terms_.in<RowTerms>(launch, rows.slot);
    for_each_run(rows_.starts(), rows.first, rows.first + rows.count, [&](int64_t row, Run line) {
      CodeRows part = image;
      part.codes.data += rows.group * channels_ + line.offset;
      part.rows = line.count;
      const int64_t done = row - rows.first;
      machine_.kernels.pack_codes(part, {packed.data + done * packed.stride, packed.stride},
                                  gemm_.words(), terms + done);
    });
    return {packed.data, packed.stride};
  }

  const Machine& machine_;
  const Operation& operation_;
  /// Of one group.
  int64_t channels_;
  int64_t filters_;
  int64_t depth_;
  ScratchLayout scratch_;
  WindowRows rows_;
  WordGemm gemm_;
  SumFinisher finisher_;
  int64_t panel_words_;
  ScratchLayout::Piece row_terms_;
};

/// Runs the float32 kernel on whole numbers.
Step prepare_depthwise(const Machine& machine, const QuantizedProduct& product,
                       const Operation& operation) {
  const Layout& input = operation.inputs[0];
  const int64_t channels = product.groups;
  const int64_t filter_size = operation.inputs[1].size();
  ScratchLayout scratch;
  const SumFinisher finisher(machine.kernels, product, operation, SumsToFinish::Kind::whole_floats);
  const auto image = scratch.take(input.size());
  const auto centered_filters = scratch.take(filter_size);
  const auto sums = scratch.take_own(longest_depthwise_stretch * channels + machine.kernels.lanes,
                                     machine.threads);
  const auto run = [=, &machine, &product, &operation, &input](const Launch& launch) {
    const Quantization codes = input_codes(operation, launch);
    machine.for_ranges(input.size(), 0.25, [&](int64_t begin, int64_t end, int) {
      machine.kernels.dequantize_row(codes, launch.addresses.input<uint8_t>(0) + begin,
                                     image.in(launch) + begin, end - begin);
    });
    const auto* filters = launch.addresses.input<float>(1);
    if (const auto* zeros = launch.addresses.input<int32_t>(QuantizedProduct::weight_zeros);
        zeros != nullptr) {
      for (int64_t start = 0; start < filter_size; start += channels) {
        std::transform(filters + start, filters + start + channels, zeros,
                       centered_filters.in(launch) + start, std::minus());
      }
      filters = centered_filters.in(launch);
    }
    const auto convolve = [&](DepthwiseStretch stretch, int64_t pixel, int slot) {
      stretch.output = sums.in(launch, slot);
      machine.kernels.convolve_depthwise(stretch);
      finisher.finish(launch, {pixel, stretch.pixels, 0, channels},
                      {sums.in<int32_t>(launch, slot), channels});
    };
    for_each_depthwise_stretch(machine, product.window, channels, input, image.in(launch), filters,
                               operation.output(), convolve);
  };
  return {run, scratch.bytes()};
}

}  // namespace

Weight load_code_filters(const Machine& machine, const Tensor& filters, const WeightUse& use) {
  if (packs_int16(machine.kernels) && suits_code_winograd(filters.shape(), use)) {
    return load_winograd_codes(machine, filters);
  }
  const int64_t groups = use.groups;
  const Kernels& kernels = machine.kernels;
  const Shape& shape = filters.shape();
  const int64_t depth = filters.size() / shape[0];
  const int64_t taps = depth / shape[1];
  const std::span<const std::int8_t> weights = filters.values<std::int8_t>();
  if (is_depthwise(shape, groups) && taps <= max_float_taps) {
    Weight weight = allocate_weight(filters.size(), depthwise);
    const std::vector<float> floats(weights.begin(), weights.end());
    pack_filters(machine, depthwise, shape, groups, floats.data(),
                 static_cast<float*>(weight.memory.get()));
    return weight;
  }

  const int64_t words = kernels.codes.words_for(depth);
  const int64_t columns = shape[0] / groups;
  const int64_t group_words = packed_floats(kernels, words, columns);
  Weight weight = allocate_weight(groups * group_words + shape[0], code_words);
  auto* packed = static_cast<int32_t*>(weight.memory.get());
  int32_t* column_terms = packed + groups * group_words;
  for (int64_t group = 0; group < groups; ++group) {
    pack_word_matrix(machine, words, columns, packed + group * group_words,
                     [&](int64_t column, int32_t* target) {
                       // The file has [channels, taps], and the image is read in the order [taps,
                       // channels].
                       const int64_t filter = group * columns + column;
                       const std::int8_t* given = weights.data() + filter * depth;
                       std::vector<uint8_t> codes(depth);
                       for (int64_t tap = 0; tap < taps; ++tap) {
                         for (int64_t channel = 0; channel < shape[1]; ++channel) {
                           codes[tap * shape[1] + channel] = given[channel * taps + tap];
                         }
                       }
                       const std::array whole = {Segment{0, depth}};
                       RowTerms terms{};
                       if (packs_int16(kernels)) {
                         kernels.pack_codes({{codes.data()}, 1, whole, depth, 0x80, 128, false},
                                            {target}, words, &terms);
                         column_terms[filter] = terms.excess;
                       } else {
                         kernels.pack_codes({{codes.data()}, 1, whole, depth, 0, 0, false},
                                            {target}, words, &terms);
                         column_terms[filter] = static_cast<int32_t>(
                             std::accumulate(given, given + depth, int64_t{0}));
                       }
                     });
  }
  return weight;
}

Step prepare(const Machine& machine, const QuantizedProduct& product, const Operation& operation) {
  if (operation.inputs[1].packing == unpacked) {
    return reference_step(operation);
  }
  if (operation.inputs[1].packing == depthwise) {
    return prepare_depthwise(machine, product, operation);
  }
  if (operation.inputs[1].packing == winograd_code_words) {
    return prepare_code_winograd(machine, product, operation);
  }
  const WordStep step(machine, product, operation);
  return {step, step.scratch_bytes()};
}

}  // namespace tenon::cpu
