#pragma once

// Matmuls by a warpgroup, with wgmma, on sm_90a.
//
// A tile in shared memory is cut into slabs of 64 columns. A slab's rows are 128 bytes each, and
// the 16-byte pieces of a row are swizzled by the row's number modulo 8.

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
template <int RowBytes = slab_row_bytes>
__device__ uint64 describe(unsigned address, unsigned slab_bytes) {
  constexpr unsigned swizzle = RowBytes == 128 ? 1 : RowBytes == 64 ? 2 : 3;
  constexpr unsigned upper = 8 * RowBytes / 16 | swizzle << 30;
  return uint64{upper} << 32 | (address / 16 | slab_bytes / 16 << 16);
}

// PTX wants each register of a sum named, so these macros spell out the lists.
#define SUMS_8(c, d, i) \
  c(d[i]), c(d[i + 1]), c(d[i + 2]), c(d[i + 3]), c(d[i + 4]), c(d[i + 5]), c(d[i + 6]), c(d[i + 7])
#define SUMS_16(c, d, i) SUMS_8(c, d, i), SUMS_8(c, d, i + 8)
#define SUMS_32(c, d, i) SUMS_16(c, d, i), SUMS_16(c, d, i + 16)
#define SUMS_64(c, d, i) SUMS_32(c, d, i), SUMS_32(c, d, i + 32)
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
#define WGMMA(types, k, columns, names, adds, operands) \
  "{ .reg .pred adds; setp.ne.b32 adds, " adds          \
  ", 0;\n"                                              \
  "wgmma.mma_async.sync.aligned.m64n" #columns k types " {" names "}, " operands "; }"
#define OF_FLOATS(type) ".f32." type "." type

__device__ inline void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits until at most `Pending` commits are unfinished.
template <int Pending>
__device__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// A warpgroup gives up registers, or takes those that another has given up.
template <int Count, bool Takes>
__device__ void set_register_count() {
  if constexpr (Takes) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
  }
}

/// One step of 32 bytes in K: sums = left x right^T, plus the old sums if `adds`.
/// Bytes are multiplied by int8, and give int32 sums.
template <typename T, int Columns, typename Sum>
__device__ __forceinline__ void wgmma_shared(Sum* sums, uint64 left, uint64 right, int adds) {
#define STEP_OF(types, k, c, flags)                                                \
  if constexpr (Columns == 256) {                                                  \
    asm volatile(WGMMA(types, k, 256, NAMES_128, "%130", "%128, %129, adds" flags) \
                 : SUMS_64(c, sums, 0), SUMS_64(c, sums, 64)                       \
                 : "l"(left), "l"(right), "r"(adds));                              \
  } else if constexpr (Columns == 128) {                                           \
    asm volatile(WGMMA(types, k, 128, NAMES_64, "%66", "%64, %65, adds" flags)     \
                 : SUMS_64(c, sums, 0)                                             \
                 : "l"(left), "l"(right), "r"(adds));                              \
  } else {                                                                         \
    static_assert(Columns == 64);                                                  \
    asm volatile(WGMMA(types, k, 64, NAMES_32, "%34", "%32, %33, adds" flags)      \
                 : SUMS_32(c, sums, 0)                                             \
                 : "l"(left), "l"(right), "r"(adds));                              \
  }
#define STEP(type, k, untransposed) STEP_OF(OF_FLOATS(type), k, "+f", ", 1, 1" untransposed)
  if constexpr (same<T, int8>) {
    STEP_OF(".s32.s8.s8", "k32", "+r", "")
  } else if constexpr (same<T, uint8>) {
    STEP_OF(".s32.u8.s8", "k32", "+r", "")
  } else if constexpr (same<T, float8e4m3fn>) {
    STEP("e4m3", "k32", "")
  } else {
    WITH_PTX_TYPE(T, STEP)
  }
#undef STEP
#undef STEP_OF
}

/// The same for left x right, with the left operand in registers. Wide sums take several pieces.
template <typename T, int Columns, int SlabBytes>
__device__ __forceinline__ void wgmma_registers(float* sums, const unsigned (&left)[4],
                                                uint64 right, int adds) {
  constexpr int piece = Columns >= 128 ? 128 : Columns >= 64 ? 64 : Columns;
#define INPUTS "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right), "r"(adds)
#define STEP(type, k, untransposed)                                                              \
  if constexpr (piece == 128) {                                                                  \
    asm volatile(                                                                                \
        WGMMA(OF_FLOATS(type), k, 128, NAMES_64, "%69", "{%64,%65,%66,%67}, %68, adds, 1, 1, 1") \
        : SUMS_64("+f", sums, 0)                                                                 \
        : INPUTS);                                                                               \
  } else if constexpr (piece == 64) {                                                            \
    asm volatile(                                                                                \
        WGMMA(OF_FLOATS(type), k, 64, NAMES_32, "%37", "{%32,%33,%34,%35}, %36, adds, 1, 1, 1")  \
        : SUMS_32("+f", sums, 0)                                                                 \
        : INPUTS);                                                                               \
  } else if constexpr (piece == 32) {                                                            \
    asm volatile(                                                                                \
        WGMMA(OF_FLOATS(type), k, 32, NAMES_16, "%21", "{%16,%17,%18,%19}, %20, adds, 1, 1, 1")  \
        : SUMS_16("+f", sums, 0)                                                                 \
        : INPUTS);                                                                               \
  } else {                                                                                       \
    static_assert(piece == 16);                                                                  \
    asm volatile(                                                                                \
        WGMMA(OF_FLOATS(type), k, 16, NAMES_8, "%13", "{%8,%9,%10,%11}, %12, adds, 1, 1, 1")     \
        : SUMS_8("+f", sums, 0)                                                                  \
        : INPUTS);                                                                               \
  }
  static_assert(sizeof(T) == 2);
  WITH_PTX_TYPE(T, STEP)
#undef STEP
#undef INPUTS
  if constexpr (Columns > piece) {
    wgmma_registers<T, Columns - piece, SlabBytes>(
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

template <int Columns>
__device__ __forceinline__ void pin(Sums<Columns, int>& sums) {
  sums.for_each([](int& sum, int, int) { asm volatile("" : "+r"(sum)::"memory"); });
}

/// A warpgroup starts sums = (64 rows of `left`, from `row` on) x right^T.
template <typename T, int LeftRows, int Columns, int K>
__device__ __forceinline__ void start_gemm(Sums<Columns>& sums, const SharedTile<LeftRows, K>& left,
                                           int row, const SharedTile<Columns, K>& right) {
  const uint64 left_start = describe(left.address(0, row), 16);
  const uint64 right_start = describe(right.address(), 16);
  pin(sums);
  wgmma_fence();
#pragma unroll
  for (int column = 0; column < K; column += 16) {
    const int slab = column / slab_columns;
    const int within = column % slab_columns * 2;
    wgmma_shared<T, Columns>(sums.values, left_start + (slab * left.slab_bytes + within) / 16,
                             right_start + (slab * right.slab_bytes + within) / 16, column > 0);
  }
  wgmma_commit();
}

/// A warpgroup starts sums = left x right, plus the old sums if `adds`.
template <typename T, int Columns, int K, int RightColumns>
__device__ __forceinline__ void start_gemm(Sums<Columns>& sums, const Operand<T, K>& left,
                                           const SharedTile<K, RightColumns>& right, bool adds) {
  constexpr int slab_bytes = SharedTile<K, RightColumns>::slab_bytes;
  const uint64 right_start = describe(right.address(), slab_bytes);
  pin(sums);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < K / 16; ++step) {
    wgmma_registers<T, Columns, slab_bytes>(sums.values, left.words[step],
                                            right_start + step * slab_row_bytes, adds || step > 0);
  }
  wgmma_commit();
}

/// Waits until at most `Pending` GEMMs are unfinished, which must finish that of `sums`.
template <int Pending, int Columns, typename Sum>
__device__ __forceinline__ void wgmma_wait(Sums<Columns, Sum>& sums) {
  wgmma_wait<Pending>();
  pin(sums);
}

}  // namespace tenon::cuda
