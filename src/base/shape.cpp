#include "base/shape.h"

#include "base/error.h"
#include "base/text/text.h"

namespace tenon {

int64_t checked_add(int64_t left, int64_t right) {
  int64_t sum = 0;
  if (__builtin_add_overflow(left, right, &sum)) {
    fail(ErrorCode::invalid_argument, "the size {} + {} does not fit in 64 bits", left, right);
  }
  return sum;
}

int64_t checked_multiply(int64_t left, int64_t right) {
  int64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product)) {
    fail(ErrorCode::invalid_argument, "the size {} x {} does not fit in 64 bits", left, right);
  }
  return product;
}

int64_t element_count(std::span<const int64_t> shape) {
  // Zeros are left out of the checked product, so that the strides of an empty tensor fit too.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) {
      fail(ErrorCode::invalid_argument, "the shape {} has a negative size", to_string(shape));
    }
    empty = empty || size == 0;
    count = checked_multiply(count, std::max<int64_t>(size, 1));
  }
  // No lack of memory stops such a one, and its sizes would overflow when they are rounded up.
  if (empty && count > int64_t{1} << 52) {
    fail(
        ErrorCode::invalid_argument,
        "the shape {} is too large: a tensor may have 2^52 elements, and an empty axis counts as 1",
        to_string(shape));
  }
  return empty ? 0 : count;
}

std::string to_string(std::span<const int64_t> shape) {
  std::vector<std::string> sizes;
  for (const int64_t size : shape) {
    sizes.push_back(std::to_string(size));
  }
  return fmt::format("[{}]", join(sizes, ","));
}

std::string describe(ElementType type, std::span<const int64_t> shape) {
  return std::string(name_of(type)) + to_string(shape);
}

}  // namespace tenon
