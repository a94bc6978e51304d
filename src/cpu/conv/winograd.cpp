// The tiles are taken in chunks that fit in the cache. Each chunk is transformed, multiplied (one
// matmul for each position of a tile and each group) and transformed back. If there are enough
// chunks, each thread takes its own; if not, they share every stage of each. The tiles that the
// guard turns down then take direct sums.

#include "cpu/conv/direct_pixels.h"
#include "cpu/conv/winograd_tiles.h"
#include "cpu/gemm/gemm.h"

namespace tenon::cpu {
namespace {

/// A chunk's transformed inputs and outputs, for each thread.
constexpr int64_t chunk_floats = 64 * 1024;
/// Fewer tiles than this do not repay reading the filters once more.
constexpr int64_t least_chunk_tiles = 48;

class WinogradStep {
 public:
  WinogradStep(const Machine& machine, const Convolution& convolution, const Operation& operation)
      : machine_(machine),
        form_(static_cast<Packing>(operation.inputs[1].packing), operation.inputs[1].shape),
        tiles_(machine.kernels, convolution, operation, form_),
        groups_(convolution.groups),
        parts_(machine.kernels, form_, operation.inputs[1].shape, groups_),
        channels_(operation.inputs[0].extent(-1)),
        filters_(operation.output().extent(-1)),
        // The extra cache line keeps neighbouring tiles out of each other's cache sets.
        input_stride_(form_.positions * channels_ + 16),
        output_stride_(form_.positions * filters_ + 16),
        owners_(has_chunks_for_all() ? machine.threads : 1),
        chunk_tiles_(ceil_div(tiles_.count(), chunk_count())),
        chunk_gemm_(gemm_for(chunk_tiles_)),
        last_gemm_(gemm_for((tiles_.count() - 1) % chunk_tiles_ + 1)),
        inputs_(scratch_.take_own(checked_multiply(most_input_tiles(), input_stride_), owners_)),
        outputs_(scratch_.take_own(chunk_tiles_ * output_stride_, owners_)),
        verdicts_(
            scratch_.take_own(chunk_tiles_ * int64_t{sizeof(Verdict) / sizeof(float)}, owners_)),
        zeros_(scratch_.take(channels_)),
        direct_{machine, convolution, operation, owners_ == 1 ? machine.threads : 1} {}

  int64_t scratch_bytes() const { return scratch_.bytes(); }

  void operator()(const Launch& launch) const {
    std::fill_n(zeros_.in(launch), channels_, 0.0F);
    // While the threads are busy with chunks, the stages inside run where they are called.
    parallel_for(owners_, ceil_div(tiles_.count(), chunk_tiles_),
                 [&](int64_t chunk, int slot) { run_chunk(launch, chunk * chunk_tiles_, slot); });
  }

 private:
  using Verdict = WinogradTiles::Verdict;

  int64_t chunks_for(int64_t sharing_threads) const {
    const int64_t fitting = sharing_threads * chunk_floats / (input_stride_ + output_stride_);
    return std::max<int64_t>(
        tiles_.count() / std::max({fitting, least_chunk_tiles, 4 * tiles_.extra_inputs()}), 1);
  }

  /// Small chunks will do where the filters are smaller than the tiles that would cross between
  /// cores.
  bool has_chunks_for_all() const {
    const bool has_small_filters = form_.pieces * channels_ / groups_ <= 2 * tiles_.count();
    return chunks_for(1) >= 2 * machine_.threads ||
           (has_small_filters && tiles_.count() >= 8 * machine_.threads);
  }

  int64_t chunk_count() const {
    return owners_ == 1 ? chunks_for(machine_.threads)
                        : std::max<int64_t>(chunks_for(1) / owners_, 1) * owners_;
  }

  int64_t most_input_tiles() const {
    const int64_t images = ceil_div(chunk_tiles_ - 1, tiles_.per_image()) + 1;
    return chunk_tiles_ + images * tiles_.extra_inputs();
  }

  Gemm gemm_for(int64_t tiles) const {
    GemmShape shape{form_.positions * groups_, tiles, filters_ / groups_, {}};
    for (int64_t piece = 0; piece < form_.pieces; ++piece) {
      shape.segments.push_back({piece * tiles_.piece_step() * input_stride_, channels_ / groups_});
    }
    // Chunks depend on the number of threads, so the choice of kernel must not depend on them.
    shape.may_split = false;
    shape.threads = owners_ == 1 ? machine_.threads : 1;
    return {machine_, shape};
  }

  void for_tile_ranges(int64_t count, int64_t channels,
                       FunctionRef<void(int64_t, int64_t, int)> work) const {
    machine_.for_ranges(count, static_cast<double>(form_.positions * channels) / 2, work);
  }

  void run_chunk(const Launch& launch, int64_t first, int slot) const {
    const Addresses addresses = launch.addresses;
    const int64_t count = std::min(chunk_tiles_, tiles_.count() - first);
    const int64_t first_input = tiles_.first_input_of(first);
    const int64_t end_input = tiles_.first_input_of(first + count - 1) + tiles_.extra_inputs() + 1;
    const WinogradGuard guard(addresses.input<float>(1) + parts_.guard, channels_);
    const std::span verdicts(verdicts_.in<Verdict>(launch, slot), count);
    float* inputs = inputs_.in(launch, slot);
    float* outputs = outputs_.in(launch, slot);
    for_tile_ranges(end_input - first_input, channels_, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        tiles_.transform_input(addresses, zeros_.in(launch), first_input + i,
                               inputs + i * input_stride_);
      }
      if (begin < count) {
        tiles_.judge(addresses, guard, first + begin,
                     verdicts.subspan(begin, std::min(end, count) - begin));
      }
    });
    if (std::ranges::any_of(verdicts, &Verdict::qualifies)) {
      multiply(addresses, first, count, inputs, outputs);
      for_tile_ranges(count, filters_, [&](int64_t begin, int64_t end, int) {
        for (int64_t i = begin; i < end; ++i) {
          if (verdicts[i].qualifies) {
            tiles_.transform_output(addresses, verdicts[i].corner, outputs + i * output_stride_);
          }
        }
      });
    }
    std::vector<int64_t> pixels;
    for (const Verdict& verdict : verdicts) {
      if (!verdict.qualifies) {
        std::ranges::copy_if(tiles_.output_pixels(verdict.corner), std::back_inserter(pixels),
                             [](int64_t pixel) { return pixel >= 0; });
      }
    }
    if (!pixels.empty()) {
      direct_.run(addresses, tiles_.program(), addresses.input<float>(1) + parts_.direct, pixels,
                  {inputs, static_cast<size_t>(most_input_tiles() * input_stride_)},
                  {outputs, static_cast<size_t>(chunk_tiles_ * output_stride_)});
    }
  }

  void multiply(Addresses addresses, int64_t first, int64_t count, const float* inputs,
                float* outputs) const {
    const int64_t first_input = tiles_.first_input_of(first);
    const auto locate_rows = [&](int64_t gemm, int64_t row, std::span<const float*> rows) {
      const float* start = inputs + gemm * (channels_ / groups_);
      int64_t input = tiles_.first_input_of(first + row) - first_input;
      int64_t left_in_image = tiles_.per_image() - (first + row) % tiles_.per_image();
      for (const float*& address : rows) {
        address = start + input++ * input_stride_;
        if (--left_in_image == 0) {
          input += tiles_.extra_inputs();
          left_in_image = tiles_.per_image();
        }
      }
    };
    (count == chunk_tiles_ ? chunk_gemm_ : last_gemm_)
        .run({.locate_rows = locate_rows,
              .packed = addresses.input<float>(1),
              .output = {outputs, output_stride_},
              .output_batch_stride = filters_ / groups_});
  }

  const Machine& machine_;
  WinogradForm form_;
  WinogradTiles tiles_;
  int64_t groups_;
  WinogradWeightParts parts_;
  int64_t channels_;
  int64_t filters_;
  int64_t input_stride_;
  int64_t output_stride_;
  /// How many threads have chunks of their own.
  int owners_;
  int64_t chunk_tiles_;
  Gemm chunk_gemm_;
  Gemm last_gemm_;
  ScratchLayout scratch_;
  ScratchLayout::Piece inputs_;
  ScratchLayout::Piece outputs_;
  ScratchLayout::Piece verdicts_;
  ScratchLayout::Piece zeros_;
  DirectPixels direct_;
};

}  // namespace

Step prepare_winograd(const Machine& machine, const Convolution& convolution,
                      const Operation& operation) {
  const WinogradStep step(machine, convolution, operation);
  return {step, step.scratch_bytes()};
}

}  // namespace tenon::cpu
