#pragma once

// The host writes a struct for each element-wise program, which is its formula:
//
//   Result, load_count, constant_count, lanes, reads_position, held
//   Inputs<Count>               `positions`, `linked`, and Lanes for each load
//   Inputs::for_each(visit)     calls visit(lanes, number) for each load
//   compute(inputs, constants)  gives the results
//
// It knows nothing of memory. A kernel fills the inputs in, and stores the results.

#include "cuda/elementwise/map_parameters.h"
#include "cuda/tiles/lanes.cuh"
#include "cuda/tiles/quick_functions.cuh"

namespace tenon::cuda {

template <typename T, int Count>
__device__ __forceinline__ void load_into(Lanes<T, Count>& lanes, const void* data, Index offset,
                                          Index step) {
  lanes = load_lanes<Count>(static_cast<const T*>(data) + offset, step);
}

template <typename T, int Count>
__device__ __forceinline__ void load_lane(Lanes<T, Count>& lanes, int lane, const void* data,
                                          int offset) {
  lanes.at[lane] = static_cast<const T*>(data)[offset];
}

template <int Count>
__device__ __forceinline__ void count_from(Lanes<int64, Count>& lanes, Index first, Index step) {
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    lanes.at[i] = first + i * step;
  }
}

/// A formula and its operands, inside another primitive's kernel.
template <typename Formula>
struct JoinedProgram : JoinedOperands<Formula::load_count + 1> {
  template <int Count>
  using Inputs = typename Formula::template Inputs<Count>;

  /// The inputs from a row-major position on. They must lie along the last axis.
  template <int Count>
  __device__ __forceinline__ Inputs<Count> load(Index position) const {
    const Extents& sizes = this->extents;
    Inputs<Count> in;
    count_from(in.positions, position, 1);
    Index offsets[Formula::load_count + 1] = {};
#pragma unroll 1
    for (int axis = sizes.rank - 1; axis > 0; --axis) {
      const Index outer = divided(sizes, position, axis);
      const Index within = position - outer * sizes.sizes[axis];
      in.for_each([&](auto&, int n) { offsets[n] += within * this->inputs[n].strides[axis]; });
      position = outer;
    }
    in.for_each([&](auto& lanes, int n) {
      const Strided& input = this->inputs[n];
      load_into(lanes, input.data, offsets[n] + position * input.strides[0],
                input.strides[sizes.rank - 1]);
    });
    return in;
  }

  template <int Count>
  __device__ __forceinline__ auto compute(const Inputs<Count>& in) const {
    return Formula::template compute<Count>(in, this->constants);
  }

  template <int Count>
  __device__ __forceinline__ auto at(Index position) const {
    return compute<Count>(load<Count>(position));
  }

  template <int Count, typename Linked>
  __device__ __forceinline__ auto at(Index position, const Linked& linked) const {
    Inputs<Count> in = load<Count>(position);
    in.linked = linked;
    return compute<Count>(in);
  }

  /// For a thread that stays in its columns: what all rows share.
  template <int Count>
  __device__ __forceinline__ Inputs<Count> hold(Index column) const {
    Inputs<Count> in{};
    in.for_each([&](auto& lanes, int n) {
      if ((Formula::held >> n & 1) != 0) {
        const Index step = this->inputs[n].strides[this->extents.rank - 1];
        load_into(lanes, this->inputs[n].data, column * step, step);
      }
    });
    return in;
  }

  /// Adds the rest to that.
  template <int Count>
  __device__ __forceinline__ Inputs<Count> fetch(Inputs<Count> in, Index position) const {
    count_from(in.positions, position, 1);
    in.for_each([&](auto& lanes, int n) {
      if ((Formula::held >> n & 1) == 0) {
        load_into(lanes, this->inputs[n].data, position, 1);
      }
    });
    return in;
  }

  template <int Count>
  __device__ __forceinline__ void store(Index position,
                                        const Lanes<typename Formula::Result, Count>& lanes) const {
    store_lanes(static_cast<typename Formula::Result*>(this->output) + position, lanes);
  }
};

}  // namespace tenon::cuda
