#include "primitives/recurrence.h"

#include <algorithm>
#include <cmath>

#include "primitives/range_fault.h"

namespace tenon {

double GateFunction::operator()(double x) const {
  switch (kind) {
    case Kind::sigmoid:
      return 1 / (1 + std::exp(-x));
    case Kind::tanh:
      return std::tanh(x);
    case Kind::relu:
      return x < 0 ? 0 : x;
    case Kind::affine:
      return alpha * x + beta;
    case Kind::leaky_relu:
      return x < 0 ? alpha * x : x;
    case Kind::thresholded_relu:
      return x < alpha ? 0 : x;
    case Kind::scaled_tanh:
      return alpha * std::tanh(beta * x);
    case Kind::hard_sigmoid:
      return std::clamp(alpha * x + beta, 0.0, 1.0);
    case Kind::elu:
      return x < 0 ? alpha * std::expm1(x) : x;
    case Kind::softsign:
      return x / (1 + std::abs(x));
    default:
      return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
  }
}

std::vector<int64_t> sequence_lengths(const std::int32_t* lengths, int64_t batch, int64_t steps) {
  std::vector<int64_t> result(batch, steps);
  for (int64_t row = 0; lengths != nullptr && row < batch; ++row) {
    if (lengths[row] < 0 || lengths[row] > steps) {
      fail_range({RangeFault::Kind::sequence_length, lengths[row], steps});
    }
    result[row] = lengths[row];
  }
  return result;
}

}  // namespace tenon
