// Sort, with rows shared among threads. A float32 row is sorted by selection: candidates gather in
// a short list, which is cut back to the best whenever it fills. The worst one kept is a bar that
// most later blocks miss altogether, and one SIMD pass over a block shows that.

#include <bit>
#include <cmath>

#include "cpu/reduce/rows.h"

namespace tenon::cpu {
namespace {

using std::uint32_t;
using std::uint64_t;

constexpr int64_t block_size = 256;
constexpr uint32_t all_ones = ~uint32_t{0};

Reduce::Kind extreme_of(const Sort& sort) {
  return sort.descending ? Reduce::Kind::maximum : Reduce::Kind::minimum;
}

/// A number that is lower the earlier `value` comes.
uint32_t rank_of(const Sort& sort, float value) {
  // Adding 0 turns -0 into 0.
  const auto bits = std::bit_cast<uint32_t>(value + 0.0F);
  const uint32_t ascending = bits ^ (bits >> 31 != 0 ? all_ones : uint32_t{1} << 31);
  const uint32_t rank = sort.descending ? ~ascending : ascending;
  const uint32_t nan_rank = sort.nan_first ? 0 : all_ones;
  return std::isnan(value) ? nan_rank : rank;
}

/// Where the first element in sorted order is, if NaN comes first. It reads the row twice.
int64_t find_best(const Kernels& kernels, const Sort& sort, std::span<const float> row) {
  const auto best =
      static_cast<float>(kernels.reduce_row(extreme_of(sort), row.data(), std::ssize(row)));
  const auto is_best = [&](float value) { return value == best || std::isnan(value); };
  return sort.later_first ? row.rend() - std::find_if(row.rbegin(), row.rend(), is_best) - 1
                          : std::ranges::find_if(row, is_best) - row.begin();
}

/// A candidate holds its rank above its index, so that one comparison also settles ties.
void select_row(const Kernels& kernels, const Sort& sort, std::span<const float> row,
                std::span<int64_t> output, CountedVector<uint64_t>& candidates) {
  const int64_t count = std::ssize(output);
  if (count == 1 && sort.nan_first && std::ssize(row) <= 8 * block_size) {
    output[0] = find_best(kernels, sort, row);
    return;
  }
  const uint32_t flip = sort.later_first ? all_ones : 0;
  uint64_t bar = ~uint64_t{0};
  InterruptionPoll poll;
  const auto is_less = [&](uint64_t left, uint64_t right) {
    poll.count();
    return left < right;
  };
  // Comparisons are counted only where there are so many that a run could not wait for them.
  const bool is_long = count > InterruptionPoll::interval;
  const auto keep_best = [&] {
    if (is_long) {
      std::ranges::nth_element(candidates, candidates.begin() + count - 1, is_less);
    } else {
      std::ranges::nth_element(candidates, candidates.begin() + count - 1);
    }
    candidates.resize(count);
    bar = candidates.back();
  };
  candidates.clear();
  for (int64_t start = 0; start < std::ssize(row); start += block_size) {
    const int64_t end = std::min<int64_t>(start + block_size, std::ssize(row));
    poll.count(block_size);
    if (start > 0) {
      const auto best =
          static_cast<float>(kernels.reduce_row(extreme_of(sort), &row[start], end - start));
      if (!std::isnan(best) && rank_of(sort, best) > bar >> 32) {
        continue;
      }
    }
    for (int64_t index = start; index < end; ++index) {
      const uint64_t candidate =
          uint64_t{rank_of(sort, row[index])} << 32 | (static_cast<uint32_t>(index) ^ flip);
      if (candidate <= bar) {
        candidates.push_back(candidate);
        if (std::ssize(candidates) == 2 * count) {
          keep_best();
        }
      }
    }
  }
  keep_best();
  if (is_long) {
    std::ranges::sort(candidates, is_less);
  } else {
    std::ranges::sort(candidates);
  }
  std::ranges::transform(candidates, output.begin(), [&](uint64_t candidate) {
    return static_cast<uint32_t>(candidate) ^ flip;
  });
}

}  // namespace

Step prepare(const Machine& machine, const Sort& sort, const Operation& operation) {
  const Layout& input = operation.inputs[0];
  const size_t length = input.shape[1];
  const size_t count = operation.output().shape[1];
  if (input.type != ElementType::float32 || length > all_ones) {
    return share_rows(machine, sort, operation);
  }
  const auto cycles = static_cast<double>(length + 100 * count);
  return {[=, &machine, &sort, &input](const Launch& launch) {
    machine.for_ranges(input.shape[0], cycles, [&](int64_t begin, int64_t end, int) {
      CountedVector<uint64_t> candidates;
      for (int64_t row = begin; row < end; ++row) {
        select_row(machine.kernels, sort, {launch.addresses.input<float>(0) + row * length, length},
                   {launch.addresses.output<int64_t>() + row * count, count}, candidates);
      }
    });
  }};
}

}  // namespace tenon::cpu
