#pragma once

// An element-wise program over [rows, columns], in which each thread keeps to LANES columns. The
// host defines that, and the struct Program; see joined_program.h. There are threads for a whole
// row.

#include "cuda/tiles/lanes.cuh"

namespace tenon::cuda {

extern "C" __global__ void __launch_bounds__(block_threads)
    down_columns(const __grid_constant__ Program program) {
  pdl_launch_then_wait();
  const Index columns = program.extents.sizes[1];
  const Index step =
      divided(program.extents, min(thread_count() * LANES, program.extents.count), 1) * columns;
  const Index first = thread_index() * LANES;
  if (first >= step) {
    return;
  }
  const auto held = program.hold<LANES>(first - divided(program.extents, first, 1) * columns);
  // Two rows at a time, so that enough loads are on their way.
#pragma unroll 1
  for (Index position = first; position < program.extents.count; position += 2 * step) {
    const Index next = position + step < program.extents.count ? position + step : position;
    const auto row = program.fetch<LANES>(held, position);
    const auto next_row = program.fetch<LANES>(held, next);
    program.store(position, program.compute<LANES>(row));
    program.store(next, program.compute<LANES>(next_row));
  }
}

}  // namespace tenon::cuda
