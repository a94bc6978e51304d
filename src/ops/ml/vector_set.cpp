#include "ops/ml/vector_set.h"

#include "base/shape.h"
#include "base/threads/interruption.h"

namespace tenon {

template <typename Real>
VectorSet<Real>::VectorSet(std::span<const Real> values, int64_t count, int64_t length)
    : count_(count), length_(length), panels_(stride() * length) {
  InterruptionPoll poll;
  for (int64_t vector = 0; length > 0 && vector < count; ++vector) {
    poll.count(length);
    const int64_t lane = vector % panel_width;
    for (int64_t index = 0; index < length; ++index) {
      panels_[(vector - lane) * length + index * panel_width + lane] =
          values[vector * length + index];
    }
  }
}

template <typename Real>
int64_t VectorSet<Real>::stride() const {
  return round_up(count_, panel_width);
}

template <typename Real>
double VectorSet<Real>::cycles_per_row() const {
  return static_cast<double>(count_) * (static_cast<double>(length_) / 4 + 4);
}

template <typename Real>
CountedVector<Real> VectorSet<Real>::measure(const HostKernels& kernels, Measure measure,
                                             StridedRows<const Real> rows) const {
  CountedVector<Real> sums(checked_multiply(rows.count, stride()));
  InterruptionPoll poll;
  for (int64_t first = 0; first < count_; first += panel_width) {
    poll.count(rows.count * length_);
    kernels.for_reals<Real>().measure(measure, rows, panels_.data() + first * length_,
                                      {sums.data() + first, rows.count, stride()});
  }
  return sums;
}

template class VectorSet<float>;
template class VectorSet<double>;

}  // namespace tenon
