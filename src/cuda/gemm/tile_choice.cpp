#include "cuda/gemm/tile_choice.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/os/files.h"
#include "base/shape.h"
#include "base/text/text.h"
#include "cuda/gemm/gemm_parameters.h"

namespace tenon::cuda {
namespace {

constexpr std::array<Tiling, 5> all_sizes = {
    {{64, 64}, {64, 128}, {128, 64}, {128, 128}, {128, 256}}};

bool can_split(const Tiling& tiling) {
  return tiling.rows == split_tile_side && tiling.columns == split_tile_side;
}

/// In cycles of the busiest multiprocessor.
double cost_of(const Tiling& tiling, const GemmSize& size, int multiprocessors) {
  constexpr double products_a_cycle = 32;
  constexpr double loaded_rows_a_cycle = 0.34;
  constexpr double results_a_cycle = 24;
  constexpr double tile_cycles = 300;
  constexpr double exchange_cycles = 1300;
  const int64_t blocks =
      ceil_div(size.rows, tiling.rows) * ceil_div(size.columns, tiling.columns) * tiling.splits;
  const double area = tiling.rows * tiling.columns;
  const auto loaded_rows =
      static_cast<double>(std::min<int64_t>(tiling.rows, size.rows) + tiling.columns);
  const double step = std::max(area / products_a_cycle, loaded_rows / loaded_rows_a_cycle);
  const double exchange = tiling.splits == 1 ? 0 : exchange_cycles + 60 * tiling.splits;
  const double block = static_cast<double>(ceil_div(size.steps, tiling.splits)) * step +
                       area / results_a_cycle + tile_cycles + exchange;
  return static_cast<double>(ceil_div(blocks, multiprocessors)) * block;
}

}  // namespace

std::span<const Tiling> tile_sizes(ElementType type) {
  // The largest tile of float32 results would leave no room for the stages, and that of float8
  // operands no registers for promoting their sums.
  const bool takes_all = width_of(type) <= 2 && type != ElementType::float8e4m3fn;
  return std::span(all_sizes).first(all_sizes.size() - (takes_all ? 0 : 1));
}

int resident_blocks(const Tiling& tiling, ElementType type) {
  return int64_t{tiling.rows} * tiling.columns * width_of(type) <= 16384 ? 2 : 1;
}

Tiling choose_tiling(const GemmSize& size, int multiprocessors, std::optional<Tiling> requested) {
  Tiling best = all_sizes[0];
  for (Tiling tiling : tile_sizes(size.type)) {
    const int64_t most_splits = can_split(tiling) && width_of(size.type) > 1
                                    ? std::min<int64_t>(max_hopper_splits, size.steps)
                                    : 1;
    if (requested && requested->rows == tiling.rows && requested->columns == tiling.columns) {
      tiling.splits = static_cast<int>(std::min<int64_t>(requested->splits, most_splits));
      return tiling;
    }
    for (; tiling.splits <= most_splits; tiling.splits *= 2) {
      if (cost_of(tiling, size, multiprocessors) < cost_of(best, size, multiprocessors)) {
        best = tiling;
      }
    }
  }
  return best;
}

std::optional<Tiling> requested_tiling() {
  const std::string request = environment_variable("TENON_GPU_TILE");
  if (request.empty()) {
    return std::nullopt;
  }
  for (Tiling tiling : all_sizes) {
    const std::string size = fmt::format("{}x{}", tiling.rows, tiling.columns);
    for (; tiling.splits <= max_hopper_splits; ++tiling.splits) {
      if (request == size || request == fmt::format("{}/{}", size, tiling.splits)) {
        return tiling;
      }
    }
  }
  fail(ErrorCode::invalid_argument,
       "TENON_GPU_TILE is {}; it must be 64x64, 64x128, 128x64, 128x128 or 128x256, with up to 8 "
       "splits after a slash",
       in_quotes(request));
}

}  // namespace tenon::cuda
