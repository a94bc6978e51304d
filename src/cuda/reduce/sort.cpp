// Chooses the passes of sort.cu.

#include "cuda/reduce/sort.h"

#include <bit>

#include "cuda/device/steps.h"
#include "cuda/jit/compiler.h"
#include "cuda/jit/grids.h"

namespace tenon::cuda {
namespace {

/// Up to this count, sorting the survivors again shrinks a list faster than a radix sort.
constexpr int64_t small_count = sort_slots / 4;

/// A warp selects from a list that is so many times longer than what it keeps.
constexpr int64_t least_selected = 32;
constexpr int64_t busy_warps = 4096;
constexpr int64_t longest_run = 16384;

/// How much of a list is left when each run of it is cut to `kept`.
int64_t length_after(int64_t length, int64_t run, int64_t kept) {
  return length / run * kept + std::min(length % run, kept);
}

}  // namespace

Sorter::Sorter(const Gpu& gpu, const Sort& sort, ElementType type, int64_t rows, int64_t length,
               int64_t count, std::optional<int> bits) {
  const std::string source = module_source("cuda/reduce/sort.cu", type);
  SortArguments a{};
  a.rows = rows;
  a.length = length;
  a.descending = sort.descending;
  a.nan_first = sort.nan_first;
  a.later_first = sort.later_first;
  // All are loaded, since another shape may need them.
  const Kernel sort_runs(gpu.device, source, "sort_runs", Grid{1, sort_threads, 0});
  const Kernel select_runs(gpu.device, source, "select_runs", block_threads);
  radix_.tiles = ceil_div(length, radix_tile);
  const int64_t tile_threads = rows * radix_.tiles * block_threads;
  radix_kernels_ = {{gpu.device, source, "count_digits", tile_threads},
                    {gpu.device, source, "total_digits", rows * radix_digits * warp_threads},
                    {gpu.device, source, "move_digits", tile_threads}};
  if (length <= sort_slots || count <= small_count) {
    plan_runs(gpu, sort_runs, select_runs, a, count);
    return;
  }
  narrowed_under(max_small_count, length);
  a.kept = count;
  radix_.sort = a;
  // A half type is widened, which leaves its keys' lowest bits alike.
  radix_.shift = is_half(type) ? radix_bits : 0;
  end_bit_ = bits.value_or(width_of(type) == 8 ? 64 : 32);
  radix_.stores_wide_keys = end_bit_ > 32;
  list_bytes_ = round_up(rows * length * (radix_.stores_wide_keys ? 12 : 8), buffer_alignment);
  count_bytes_ = rows * radix_digits * (radix_.tiles + 1) * 4;
}

void Sorter::plan_runs(const Gpu& gpu, const Kernel& sorting, const Kernel& selecting,
                       SortArguments a, int64_t count) {
  a.target_length = a.length;
  do {
    const auto slots = static_cast<std::uint64_t>(std::min<int64_t>(a.target_length, sort_slots));
    a.source_length = a.target_length;
    const bool selects = count <= warp_threads && a.source_length >= least_selected * count;
    // A longer run has fewer that enter for its length, but keeps fewer warps busy.
    const int64_t selected_run =
        std::clamp<int64_t>(a.rows * a.source_length / busy_warps, sort_slots, longest_run);
    a.run = selects ? selected_run : static_cast<int64_t>(std::bit_ceil(slots));
    a.kept = std::min<int64_t>(count, a.run);
    a.target_length = length_after(a.source_length, a.run, a.kept);
    const int64_t blocks = ceil_div(a.rows * round_up(a.source_length, a.run),
                                    selects ? a.run * (block_threads / warp_threads) : sort_slots);
    run_passes_.push_back(
        {(selects ? selecting : sorting).with_blocks(looping_blocks(gpu, blocks)), a});
  } while (a.target_length > a.kept);
  if (run_passes_.size() > 1) {
    list_bytes_ = a.rows * run_passes_[0].arguments.target_length * int64_t{sizeof(Index)};
  }
}

void Sorter::run(const Launch& launch, const void* elements, Index* positions,
                 void* scratch) const {
  if (run_passes_.empty()) {
    run_radix(launch, elements, positions, scratch);
    return;
  }
  const Index* source = nullptr;
  for (size_t index = 0; index < run_passes_.size(); ++index) {
    Index* list = static_cast<Index*>(scratch) + index % 2 * list_bytes_ / sizeof(Index);
    SortArguments arguments = run_passes_[index].arguments;
    arguments.elements = elements;
    arguments.source = source;
    arguments.target = index + 1 == run_passes_.size() ? positions : list;
    run_passes_[index].kernel.launch(launch, arguments);
    source = list;
  }
}

void Sorter::run_radix(const Launch& launch, const void* elements, Index* positions,
                       void* scratch) const {
  RadixArguments a = radix_;
  a.sort.elements = elements;
  a.sort.target = positions;
  const Address memory{scratch};
  a.totals = (memory + 2 * list_bytes_).pointer<unsigned>();
  a.counts = a.totals + a.sort.rows * radix_digits;
  const int64_t key_bytes = a.sort.rows * a.sort.length * (a.stores_wide_keys ? 8 : 4);
  for (; a.shift < end_bit_; a.shift += radix_bits) {
    const Address list = memory + a.shift / radix_bits % 2 * list_bytes_;
    a.source = a.target;
    a.target = a.shift + radix_bits < end_bit_
                   ? RadixList{list.pointer(), (list + key_bytes).pointer<unsigned>()}
                   : RadixList{};
    for (const Kernel& kernel : radix_kernels_) {
      kernel.launch(launch, a);
    }
  }
}

Step prepare(const Gpu& gpu, const Sort& sort, const Operation& operation) {
  const Layout& input = operation.inputs[0];
  const Sorter sorter(gpu, sort, input.type, input.shape[0], input.shape[1],
                      operation.output().shape[1]);
  const auto run = [sorter](const Launch& launch) {
    sorter.run(launch, launch.addresses.input(0), launch.addresses.output<Index>(),
               launch.scratch.pointer());
  };
  return {run, sorter.scratch_bytes()};
}

}  // namespace tenon::cuda
