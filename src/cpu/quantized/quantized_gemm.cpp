// QuantizedGemm. The kernels multiply the quantised values as they are packed, and the zero points
// come off afterwards, through a term for each row and one for each column.

#include <numeric>

#include "cpu/conv/window_rows.h"
#include "cpu/device/steps.h"
#include "cpu/gemm/packing.h"
#include "cpu/gemm/word_gemm.h"
#include "cpu/quantized/depthwise.h"
#include "cpu/quantized/requantizer.h"
#include "cpu/quantized/winograd.h"

namespace tenon::cpu {
namespace {

using std::int32_t;
using std::uint8_t;

bool packs_int16(const Kernels& kernels) {
  return kernels.quants.per_word == 2;
}

class WordStep {
 public:
  WordStep(const Machine& machine, const QuantizedGemm& gemm, const Operation& operation)
      : machine_(machine),
        operation_(operation),
        channels_(operation.inputs[0].extent(-1) / gemm.groups),
        filters_(operation.output().extent(-1) / gemm.groups),
        k_size_(operation.inputs[1].size() / operation.output().extent(-1)),
        rows_(gemm.window, gemm.groups, operation.inputs[0], operation.output(), scratch_),
        gemm_(machine, machine.kernels.quants, gemm.groups, rows_.starts().size(), k_size_,
              filters_, scratch_),
        finisher_(machine.kernels, gemm, operation, SumsToFinish::Kind::integers),
        panel_words_(gemm.groups * packed_floats(machine.kernels, gemm_.words(), filters_)),
        row_terms_(scratch_.take_own(2 * gemm_.most_rows(), gemm_.threads())) {}

  int64_t scratch_bytes() const { return scratch_.bytes(); }

  void operator()(const Launch& launch) const {
    const Quantization quants = input_quants(operation_, launch);
    const auto* start =
        static_cast<const uint8_t*>(rows_.padded_image(machine_, launch, quants.zero));
    const QuantizedRows image{{start, rows_.starts().stride(-1)},
                              0,
                              rows_.segments(),
                              k_size_,
                              machine_.kernels.quants.flip_for(quants),
                              machine_.kernels.quants.zero_for(quants),
                              operation_.inputs[QuantizedGemm::weight_zeros].is_present()};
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
  bool is_ready(const QuantizedRows& image, const WordGemm::Rows& rows) const {
    const Layout& starts = rows_.starts();
    const WordFormat& format = machine_.kernels.quants;
    const bool is_as_packed = format.per_word == 4 && image.flip == 0 && !image.wants_sum &&
                              image.segments.size() == 1 && 4 * gemm_.words() == k_size_;
    const bool is_aligned =
        channels_ % 4 == 0 && reinterpret_cast<std::uintptr_t>(image.quants.data) % 4 == 0;
    return is_as_packed && is_aligned && starts.rank() == 1 &&
           rows.first + round_up(rows.count, format.row_multiple) <= starts.size();
  }

  Block<const int32_t> in_place(const QuantizedRows& image, const WordGemm::Rows& rows) const {
    const auto [start, stride] = image.quants;
    return {reinterpret_cast<const int32_t*>(start + rows.group * channels_ + rows.first * stride),
            stride / 4};
  }

  Block<const int32_t> pack(const Launch& launch, const QuantizedRows& image,
                            const WordGemm::Rows& rows, Block<int32_t> packed) const {
    auto* terms = row_terms_.in<RowTerms>(launch, rows.slot);
    for_each_run(rows_.starts(), rows.first, rows.first + rows.count, [&](int64_t row, Run line) {
      QuantizedRows part = image;
      part.quants.data += rows.group * channels_ + line.offset;
      part.rows = line.count;
      const int64_t done = row - rows.first;
      machine_.kernels.pack_quants(part, {packed.data + done * packed.stride, packed.stride},
                                   gemm_.words(), terms + done);
    });
    return {packed.data, packed.stride};
  }

  const Machine& machine_;
  const Operation& operation_;
  /// Of one group.
  int64_t channels_;
  int64_t filters_;
  int64_t k_size_;
  ScratchLayout scratch_;
  WindowRows rows_;
  WordGemm gemm_;
  Requantizer finisher_;
  int64_t panel_words_;
  ScratchLayout::Piece row_terms_;
};

}  // namespace

Weight load_quant_filters(const Machine& machine, const Tensor& filters, const WeightUse& use) {
  if (std::optional<Weight> weight = load_winograd_quants(machine, filters, use)) {
    return std::move(*weight);
  }
  const int64_t groups = use.groups;
  const Kernels& kernels = machine.kernels;
  const Shape& shape = filters.shape();
  const int64_t k_size = filters.size() / shape[0];
  const int64_t taps = k_size / shape[1];
  const std::span<const std::int8_t> weights = filters.values<std::int8_t>();
  if (is_depthwise(shape, groups)) {
    return load_depthwise_quants(machine, filters);
  }

  const int64_t words = kernels.quants.words_for(k_size);
  const int64_t columns = shape[0] / groups;
  const int64_t group_words = packed_floats(kernels, words, columns);
  Weight weight = allocate_weight(groups * group_words + shape[0], quant_words);
  auto* packed = static_cast<int32_t*>(weight.memory.get());
  int32_t* column_terms = packed + groups * group_words;
  for (int64_t group = 0; group < groups; ++group) {
    pack_word_matrix(machine, words, columns, packed + group * group_words,
                     [&](int64_t column, int32_t* target) {
                       // The file has [channels, taps], and the image is read in the order [taps,
                       // channels].
                       const int64_t filter = group * columns + column;
                       const std::int8_t* given = weights.data() + filter * k_size;
                       std::vector<uint8_t> quants(k_size);
                       for (int64_t tap = 0; tap < taps; ++tap) {
                         for (int64_t channel = 0; channel < shape[1]; ++channel) {
                           quants[tap * shape[1] + channel] = given[channel * taps + tap];
                         }
                       }
                       const std::array whole = {Segment{0, k_size}};
                       RowTerms terms{};
                       if (packs_int16(kernels)) {
                         kernels.pack_quants({{quants.data()}, 1, whole, k_size, 0x80, 128, false},
                                             {target}, words, &terms);
                         column_terms[filter] = terms.excess;
                       } else {
                         kernels.pack_quants({{quants.data()}, 1, whole, k_size, 0, 0, false},
                                             {target}, words, &terms);
                         column_terms[filter] = static_cast<int32_t>(
                             std::accumulate(given, given + k_size, int64_t{0}));
                       }
                     });
  }
  return weight;
}

Step prepare(const Machine& machine, const QuantizedGemm& gemm, const Operation& operation) {
  if (operation.inputs[1].packing == unpacked) {
    return reference_step(operation);
  }
  if (operation.inputs[1].packing == depthwise) {
    return prepare_quantized_depthwise(machine, gemm, operation);
  }
  if (operation.inputs[1].packing != quant_words) {
    return prepare_quantized_winograd(machine, gemm, operation);
  }
  const WordStep step(machine, gemm, operation);
  return {step, step.scratch_bytes()};
}

}  // namespace tenon::cpu
