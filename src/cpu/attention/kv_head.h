#pragma once

// One key head's keys and values, and the two matmuls with them.

#include "cpu/attention/query_block.h"
#include "cpu/device/machine.h"

namespace tenon::cpu {

/// Rows of float32, float16 or bfloat16.
struct StoredRows {
  ElementType type;
  const std::byte* data;
  int64_t stride;
  int64_t columns;

  const std::byte* address(int64_t row) const { return data + row * stride * width_of(type); }
  /// The rows as floats: where they lie, or else widened into `scratch`.
  Rows as_floats(const Kernels& kernels, KeyRange rows, float* scratch) const;
};

/// For many queries, the head is first packed into panels. For a few that would cost more than the
/// products, so they read it where it lies.
class KeyHead {
 public:
  /// The most keys that as_floats() is asked for, and that a product takes if nothing is packed.
  static constexpr int64_t short_stretch = 64;

  /// `scratch` holds short_stretch rows of keys or values.
  KeyHead(const Kernels& kernels, StoredRows keys, StoredRows values, float* scratch)
      : kernels_(kernels), keys_(keys), values_(values), scratch_(scratch) {}

  void pack(KeyRange range, float* packed_keys, float* packed_values);

  /// Sets products[row][key - first], and returns `first`. It is less than a panel before the
  /// range, and less than a vector is written after the range.
  int64_t multiply_keys(std::span<const float* const> queries, KeyRange range,
                        Block<float> products) const;
  /// Adds weights[row][key - range.begin] x values to row-major `sums`. `next_key` is where the
  /// walk goes on.
  void add_values(Block<const float> weights, int64_t rows, KeyRange range, float* sums,
                  int64_t next_key) const;

 private:
  const Kernels& kernels_;
  StoredRows keys_;
  StoredRows values_;
  float* scratch_;
  KeyRange packed_;
  const float* packed_keys_ = nullptr;
  const float* packed_values_ = nullptr;
};

}  // namespace tenon::cpu
