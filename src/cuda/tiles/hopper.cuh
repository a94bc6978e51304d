#pragma once

// Tile primitives for sm_90a: barriers in shared memory, TMA and wgmma.
//
// A tile in shared memory is cut into slabs of 64 columns. A slab's rows are 128 bytes each, and
// the 16-byte pieces of a row are swizzled by the row's number modulo 8.

#include "cuda/attention/attention_parameters.h"
#include "cuda/tiles/fragments.cuh"

namespace tenon::cuda {

constexpr int slab_row_bytes = 128;
constexpr int warpgroup_threads = 128;

template <int Rows, int Columns>
struct alignas(1024) SharedTile {
  static constexpr int slabs = (Columns + slab_columns - 1) / slab_columns;
  static constexpr int slab_bytes = Rows * slab_row_bytes;

  unsigned char bytes[slabs][slab_bytes];

  __device__ unsigned address(int slab = 0, int row = 0) const {
    return shared_address(this) + slab * slab_bytes + row * slab_row_bytes;
  }
};

/// An mbarrier. A phase ends when all its arrivals, and all the bytes that they announced, are in.
struct Barrier {
  unsigned long long state;

  __device__ void initialize(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                 "r"(arrivals)
                 : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  __device__ void arrive_expecting(unsigned bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }

  /// Waits for the end of a phase, counted from 0. Phase -1 has ended from the start.
  __device__ void await(unsigned phase) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(shared_address(this)),
        "r"(phase & 1)
        : "memory");
  }
};

/// The barriers of buffers that one producer fills and some warps read, in turn. An item's number
/// counts all that have passed.
template <unsigned Stages>
struct Ring {
  Barrier filled[Stages];
  Barrier emptied[Stages];

  /// For a whole warp.
  __device__ void initialize(int reading_warps) {
    if (lane() < Stages) {
      filled[lane()].initialize(1);
      emptied[lane()].initialize(reading_warps);
    }
  }

  // For the producer.
  __device__ void await_empty(unsigned item) { emptied[item % Stages].await(item / Stages - 1); }
  __device__ void fill(unsigned item) { filled[item % Stages].arrive(); }

  /// Waits for room, and returns the barrier that the item's loads complete.
  __device__ Barrier& reserve(unsigned item, unsigned bytes) {
    await_empty(item);
    filled[item % Stages].arrive_expecting(bytes);
    return filled[item % Stages];
  }

  // For the readers.
  __device__ void await(unsigned item) { filled[item % Stages].await(item / Stages); }

  __device__ void release(unsigned item) {
    if (lane() == 0) {
      emptied[item % Stages].arrive();
    }
  }
};

/// Shows this thread's plain writes to shared memory to TMA and to wgmma.
__device__ inline void publish_shared_writes() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Where a box starts in a tensor of [batch, head, row, column].
struct Corner {
  int batch;
  int head;
  int row;
};

__device__ inline void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Starts loading a box into each slab, from `row` on. What is outside the tensor becomes zeros.
template <int Rows, int Columns>
__device__ void start_load(SharedTile<Rows, Columns>& tile, int row, const TensorMap& map,
                           Corner corner, Barrier& done) {
#pragma unroll
  for (int slab = 0; slab < tile.slabs; ++slab) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2,%3,%4,%5}], [%6];" ::"r"(tile.address(slab, row)),
        "l"(&map), "r"(slab * slab_columns), "r"(corner.row), "r"(corner.head), "r"(corner.batch),
        "r"(shared_address(&done))
        : "memory");
  }
}

/// Starts storing one slab. What is outside the tensor is dropped.
__device__ inline void start_store(unsigned slab, const TensorMap& map, Corner corner, int column) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group"
      " [%0, {%1,%2,%3,%4}], [%5];" ::"l"(&map),
      "r"(column), "r"(corner.row), "r"(corner.head), "r"(corner.batch), "r"(slab)
      : "memory");
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/// Waits until this thread's stores have read their shared memory.
__device__ inline void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

/// Waits until this thread's stores have arrived, so that ordinary ones may overwrite them.
__device__ inline void await_stores_in_memory() {
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

/// Writes 16 columns of a warp's 16 rows into a slab.
__device__ inline void write_fragment(unsigned slab, int column, const unsigned (&words)[4]) {
  const int row = lane() % 16;
  const int piece = (column / 8 + lane() / 16) ^ row % 8;
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
                   slab + row * slab_row_bytes + piece * 16),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

/// How wgmma finds an operand: its address, the bytes from slab to slab and from 8 rows to the next
/// 8, and the swizzle. Adding bytes / 16 to it moves the address.
__device__ inline uint64 describe(unsigned address, unsigned slab_bytes) {
  constexpr unsigned upper = 8 * slab_row_bytes / 16 | 1U << 30;
  return uint64{upper} << 32 | (address / 16 | slab_bytes / 16 << 16);
}

// PTX wants each register of a sum named, so these macros spell out the lists.
#define SUMS_8(d, i)                                                                          \
  "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), \
      "+f"(d[i + 6]), "+f"(d[i + 7])
#define SUMS_16(d, i) SUMS_8(d, i), SUMS_8(d, i + 8)
#define SUMS_32(d, i) SUMS_16(d, i), SUMS_16(d, i + 16)
#define SUMS_64(d, i) SUMS_32(d, i), SUMS_32(d, i + 32)
#define NAMES_8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define NAMES_16 NAMES_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_32 NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_64                                                     \
  NAMES_32                                                           \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
  ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_128                                                                \
  NAMES_64                                                                       \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"             \
  ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"             \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
  ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
// Only the half types have flags that transpose an operand.
#ifdef PTX_TF32
#define UNTRANSPOSED ""
#else
#define UNTRANSPOSED ", 0, 0"
#endif
#define WGMMA(columns, names, adds, operands)                                                 \
  "{ .reg .pred adds; setp.ne.b32 adds, " adds                                                \
  ", 0;\n"                                                                                    \
  "wgmma.mma_async.sync.aligned.m64n" #columns PTX_K ".f32." PTX_TYPE "." PTX_TYPE " {" names \
  "}, " operands "; }"

/// One step of 32 bytes in K: sums = left x right^T, plus the old sums if `adds`.
template <int Columns>
__device__ __forceinline__ void wgmma_shared(float* sums, uint64 left, uint64 right, int adds) {
  if constexpr (Columns == 256) {
    asm volatile(WGMMA(256, NAMES_128, "%130", "%128, %129, adds, 1, 1" UNTRANSPOSED)
                 : SUMS_64(sums, 0), SUMS_64(sums, 64)
                 : "l"(left), "l"(right), "r"(adds));
  } else if constexpr (Columns == 128) {
    asm volatile(WGMMA(128, NAMES_64, "%66", "%64, %65, adds, 1, 1" UNTRANSPOSED)
                 : SUMS_64(sums, 0)
                 : "l"(left), "l"(right), "r"(adds));
  } else {
    static_assert(Columns == 64);
    asm volatile(WGMMA(64, NAMES_32, "%34", "%32, %33, adds, 1, 1" UNTRANSPOSED)
                 : SUMS_32(sums, 0)
                 : "l"(left), "l"(right), "r"(adds));
  }
}

/// The same for left x right, with the left operand in registers. Wide sums take several pieces.
template <int Columns, int SlabBytes>
__device__ __forceinline__ void wgmma_registers(float* sums, const unsigned (&left)[4],
                                                uint64 right, int adds) {
  constexpr int piece = Columns >= 128 ? 128 : Columns >= 64 ? 64 : Columns;
#define INPUTS "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right), "r"(adds)
  if constexpr (piece == 128) {
    asm volatile(WGMMA(128, NAMES_64, "%69", "{%64,%65,%66,%67}, %68, adds, 1, 1, 1")
                 : SUMS_64(sums, 0)
                 : INPUTS);
  } else if constexpr (piece == 64) {
    asm volatile(WGMMA(64, NAMES_32, "%37", "{%32,%33,%34,%35}, %36, adds, 1, 1, 1")
                 : SUMS_32(sums, 0)
                 : INPUTS);
  } else if constexpr (piece == 32) {
    asm volatile(WGMMA(32, NAMES_16, "%21", "{%16,%17,%18,%19}, %20, adds, 1, 1, 1")
                 : SUMS_16(sums, 0)
                 : INPUTS);
  } else {
    static_assert(piece == 16);
    asm volatile(WGMMA(16, NAMES_8, "%13", "{%8,%9,%10,%11}, %12, adds, 1, 1, 1")
                 : SUMS_8(sums, 0)
                 : INPUTS);
  }
#undef INPUTS
  if constexpr (Columns > piece) {
    wgmma_registers<Columns - piece, SlabBytes>(
        sums + piece / 2, left, right + piece / slab_columns * SlabBytes / 16, adds);
  }
}

/// The fewest columns that wgmma_registers() can give, and that hold `columns`.
constexpr int wgmma_columns(int columns) {
  const int rest = columns % slab_columns;
  return columns - rest + (rest == 0 ? 0 : rest <= 16 ? 16 : rest <= 32 ? 32 : 64);
}

/// Keeps the compiler from moving any use of the sums across this point.
template <int Columns>
__device__ __forceinline__ void pin(Sums<Columns>& sums) {
  sums.for_each([](float& sum, int, int) { asm volatile("" : "+f"(sum)::"memory"); });
}

/// A warpgroup starts sums = (64 rows of `left`, from `row` on) x right^T.
template <int LeftRows, int Columns, int K>
__device__ __forceinline__ void start_gemm(Sums<Columns>& sums, const SharedTile<LeftRows, K>& left,
                                           int row, const SharedTile<Columns, K>& right) {
  const uint64 left_start = describe(left.address(0, row), 16);
  const uint64 right_start = describe(right.address(), 16);
  pin(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int column = 0; column < K; column += 16) {
    const int slab = column / slab_columns;
    const int within = column % slab_columns * 2;
    wgmma_shared<Columns>(sums.values, left_start + (slab * left.slab_bytes + within) / 16,
                          right_start + (slab * right.slab_bytes + within) / 16, column > 0);
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// A warpgroup starts sums = left x right, plus the old sums if `adds`.
template <int Columns, int K, int RightColumns>
__device__ __forceinline__ void start_gemm(Sums<Columns>& sums, const Operand<K>& left,
                                           const SharedTile<K, RightColumns>& right, bool adds) {
  constexpr int slab_bytes = SharedTile<K, RightColumns>::slab_bytes;
  const uint64 right_start = describe(right.address(), slab_bytes);
  pin(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int step = 0; step < K / 16; ++step) {
    wgmma_registers<Columns, slab_bytes>(sums.values, left.words[step],
                                         right_start + step * slab_row_bytes, adds || step > 0);
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits until at most `Pending` GEMMs are unfinished, which must finish that of `sums`.
template <int Pending, int Columns>
__device__ __forceinline__ void wgmma_wait(Sums<Columns>& sums) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  pin(sums);
}

}  // namespace tenon::cuda
