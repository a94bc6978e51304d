// Chooses the passes of sort.cu.

#include "cuda/reduce/sort.h"

#include <bit>

#include "cuda/device/steps.h"
#include "cuda/jit/compiler.h"
#include "cuda/jit/grids.h"

namespace tenon::cuda {
namespace {

/// Up to this count, sorting the survivors again shrinks a list faster than merging does.
constexpr int64_t small_count = sort_slots / 4;

/// How much of a list is left when each run of it is cut to `kept`.
int64_t length_after(int64_t length, int64_t run, int64_t kept) {
  return length / run * kept + std::min(length % run, kept);
}

}  // namespace

Sorter::Sorter(const Gpu& gpu, const Sort& sort, ElementType type, int64_t rows, int64_t length,
               int64_t count) {
  const std::string source = module_source("cuda/reduce/sort.cu", type);
  SortArguments a{};
  a.rows = rows;
  a.length = length;
  a.target_length = length;
  a.descending = sort.descending;
  a.nan_first = sort.nan_first;
  a.later_first = sort.later_first;
  const auto start_pass = [&](int64_t source_run, int64_t sorted_run) {
    a.source_length = a.target_length;
    a.run = source_run;
    a.kept = std::min(count, sorted_run);
    a.target_length = length_after(a.source_length, sorted_run, a.kept);
  };
  const auto is_one_run = [&] { return a.target_length <= a.kept; };

  const Kernel sort_runs(gpu.device, source, "sort_runs", Grid{1, sort_threads, 0});
  do {
    const auto slots = static_cast<std::uint64_t>(std::min<int64_t>(a.target_length, sort_slots));
    const auto run = static_cast<int64_t>(std::bit_ceil(slots));
    start_pass(run, run);
    const int64_t blocks = ceil_div(rows * round_up(a.source_length, run), sort_slots);
    passes_.push_back({sort_runs.with_blocks(looping_blocks(gpu, blocks)), a});
  } while (!is_one_run() && count <= small_count);

  const Kernel merge_runs(gpu.device, source, "merge_runs", rows * a.target_length);
  while (!is_one_run()) {
    start_pass(a.kept, 2 * a.kept);
    passes_.push_back({merge_runs, a});
  }
  list_size_ = passes_.size() > 1 ? rows * passes_[0].arguments.target_length : 0;
}

void Sorter::run(const Launch& launch, const void* elements, Index* positions,
                 void* scratch) const {
  const Index* source = nullptr;
  for (size_t index = 0; index < passes_.size(); ++index) {
    Index* list = static_cast<Index*>(scratch) + index % 2 * list_size_;
    SortArguments arguments = passes_[index].arguments;
    arguments.elements = elements;
    arguments.source = source;
    arguments.target = index + 1 == passes_.size() ? positions : list;
    passes_[index].kernel.launch(launch, arguments);
    source = list;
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
