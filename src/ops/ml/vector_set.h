#pragma once

#include <vector>

#include "base/memory/memory_budget.h"
#include "primitives/host_kernels.h"

namespace tenon {

/// Vectors of one length, laid out in panels for measuring rows against all of them.
template <typename Real>
class VectorSet {
 public:
  /// `values` is row-major [count, length].
  VectorSet(std::span<const Real> values, int64_t count, int64_t length);

  int64_t count() const { return count_; }
  int64_t length() const { return length_; }
  /// The count, in whole panels.
  int64_t stride() const;
  double cycles_per_row() const;

  /// Row-major [rows, stride()]. It suits about `block_rows` rows at a time.
  CountedVector<Real> measure(const HostKernels& kernels, Measure measure,
                              StridedRows<const Real> rows) const;
  static constexpr int64_t block_rows = 16;

 private:
  int64_t count_;
  int64_t length_;
  CountedVector<Real> panels_;
};

}  // namespace tenon
