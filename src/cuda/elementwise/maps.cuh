#pragma once

// Element-wise programs and copies, several to a launch. Each is a piece: a formula over operands
// of any strides, all of whose offsets fit 32 bits. The host defines run_formula(), which calls
// run_piece() with the formula that a piece names.
//
// A thread takes Formula::lanes elements. They are neighbours where the rows allow, and then move
// 16 bytes at a time. Otherwise they lie a block apart, so that the threads are neighbours. Either
// way all its loads start before it needs any.

#include "cuda/elementwise/formula.cuh"

namespace tenon::cuda {

template <typename Formula>
struct Piece {
  static constexpr int output = Formula::load_count;
  static constexpr int operand_count = output + (Formula::reads_position ? 2 : 1);

  struct Axis {
    Divisor size;
    int strides[operand_count];
  };
  struct Offsets {
    int of[operand_count];
  };

  PieceHead head;
  /// The addresses, and then the constants.
  uint64 words[operand_count + Formula::constant_count];
  Axis axes[max_axes + 1];

  __device__ void* address(int operand) const { return reinterpret_cast<void*>(words[operand]); }

  /// For `Count` positions that lie a block apart. One past the end stands for the last.
  template <int Count>
  __device__ __forceinline__ void locate(int first, Offsets (&offsets)[Count]) const {
    int positions[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      positions[i] = min(first + i * block_threads, head.count - 1);
      offsets[i] = {};
    }
#pragma unroll 1
    for (int number = 0; number < head.rank - 1; ++number) {
      const Axis& axis = axes[number];
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        const int outer = positions[i] / axis.size;
        const int within = positions[i] - outer * axis.size.value;
        positions[i] = outer;
#pragma unroll
        for (int operand = 0; operand < operand_count; ++operand) {
          offsets[i].of[operand] += within * axis.strides[operand];
        }
      }
    }
#pragma unroll
    for (int i = 0; i < Count * operand_count; ++i) {
      offsets[i / operand_count].of[i % operand_count] +=
          positions[i / operand_count] * axes[head.rank - 1].strides[i % operand_count];
    }
  }
};

/// A run that is contiguous and aligned, or else one element for all its lanes.
template <typename T, int Count>
__device__ __forceinline__ void load_aligned(Lanes<T, Count>& lanes, const void* data, int offset,
                                             bool is_broadcast) {
  const T* first = static_cast<const T*>(data) + offset;
  if constexpr (Count == 1) {
    lanes.at[0] = *first;
  } else {
    const auto whole = load_if<Lanes<T, Count>>(!is_broadcast, first);
    lanes = is_broadcast ? load_lanes<Count>(first, 0) : whole;
  }
}

/// A thread takes one run of several rows, and loads only once what those share. Otherwise, with
/// many operands, too little of what it loads would come from memory to keep that busy.
template <typename Formula>
__device__ __forceinline__ void run_rows(const Piece<Formula>& piece, int first) {
  constexpr int lanes = Formula::lanes;
  constexpr int output = Piece<Formula>::output;
  const int* steps = piece.axes[0].strides;
  const int* row_steps = piece.axes[piece.head.rank].strides;
  typename Piece<Formula>::Offsets offsets[1];
  piece.locate(first, offsets);
  typename Formula::template Inputs<lanes> in[held_rows];
  pdl_launch_then_wait();
#pragma unroll
  for (int row = 0; row < held_rows; ++row) {
    if (row > 0) {
      in[row] = in[0];
    }
    in[row].for_each([&](auto& own, int n) {
      if (row == 0 || (Formula::held >> n & 1) == 0) {
        load_aligned(own, piece.address(n), offsets[0].of[n] + row * row_steps[n], steps[n] == 0);
      }
    });
  }
  auto* data =
      static_cast<typename Formula::Result*>(piece.address(output)) + offsets[0].of[output];
#pragma unroll
  for (int row = 0; row < held_rows; ++row) {
    store_whole(data + row * row_steps[output],
                Formula::template compute<lanes>(in[row], piece.words + output + 1));
  }
}

template <typename Formula>
__device__ __forceinline__ void run_piece(const PieceHead& head, int block) {
  constexpr int lanes = Formula::lanes;
  constexpr int output = Piece<Formula>::output;
  constexpr int counter = Piece<Formula>::operand_count - 1;
  const auto& piece = reinterpret_cast<const Piece<Formula>&>(head);
  const int start = block * block_threads * lanes;
  const bool is_wide = min(start + block_threads * lanes, head.count) <= head.wide_count;
  const int first = start + threadIdx.x * (is_wide ? lanes : 1);
  if (first >= head.count) {
    return;
  }
  if constexpr (Formula::held != 0) {
    if (head.takes_rows) {
      run_rows(piece, first);
      return;
    }
  }
  const int* steps = piece.axes[0].strides;
  typename Formula::template Inputs<lanes> in;
  int targets[lanes];
  if (is_wide) {
    typename Piece<Formula>::Offsets offsets[1];
    piece.locate(first, offsets);
    targets[0] = offsets[0].of[output];
    count_from(in.positions, piece.words[counter] + offsets[0].of[counter], steps[counter]);
    pdl_launch_then_wait();
    if (head.is_aligned) {
      in.for_each([&](auto& own, int n) {
        load_aligned(own, piece.address(n), offsets[0].of[n], steps[n] == 0);
      });
    } else {
      in.for_each(
          [&](auto& own, int n) { load_into(own, piece.address(n), offsets[0].of[n], steps[n]); });
    }
  } else {
    // A few at a time, or their offsets would take more registers than all else.
    constexpr int batch = lanes < 4 ? lanes : 4;
    pdl_launch_then_wait();
#pragma unroll
    for (int done = 0; done < lanes; done += batch) {
      typename Piece<Formula>::Offsets offsets[batch];
      piece.locate(first + done * block_threads, offsets);
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        targets[done + i] = offsets[i].of[output];
        in.positions.at[done + i] = piece.words[counter] + offsets[i].of[counter];
        in.for_each([&](auto& own, int n) {
          load_lane(own, done + i, piece.address(n), offsets[i].of[n]);
        });
      }
    }
  }
  const auto results = Formula::template compute<lanes>(in, piece.words + counter + 1);
  auto* data = static_cast<typename Formula::Result*>(piece.address(output));
  if (is_wide) {
    store_lanes(data + targets[0], results, steps[output]);
    return;
  }
#pragma unroll
  for (int i = 0; i < lanes; ++i) {
    if (first + i * block_threads < head.count) {
      data[targets[i]] = results.at[i];
    }
  }
}

__device__ __forceinline__ void run_formula(const PieceHead& head, int block);

template <int Bytes>
__device__ __forceinline__ void run_maps(const MapArguments<Bytes>& a) {
  const int round = static_cast<int>(blockIdx.x) / a.round_blocks;
  const int turn = static_cast<int>(blockIdx.x) - round * a.round_blocks.value;
  int piece = 0;
  int first_turn = 0;
#pragma unroll 1
  while (turn >= a.block_ends[piece]) {
    first_turn = a.block_ends[piece++];
  }
  run_formula(*reinterpret_cast<const PieceHead*>(a.pieces + a.offsets[piece]),
              round * (a.block_ends[piece] - first_turn) + turn - first_turn);
}

extern "C" __global__ void __launch_bounds__(block_threads)
    few_maps(const __grid_constant__ MapArguments<few_piece_bytes> a) {
  run_maps(a);
}

extern "C" __global__ void __launch_bounds__(block_threads)
    many_maps(const __grid_constant__ MapArguments<most_piece_bytes> a) {
  run_maps(a);
}

}  // namespace tenon::cuda
