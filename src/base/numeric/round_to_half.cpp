// The loops work on bits and have no branches, so that the compiler makes vector code of them. The
// bits of positive floats are ordered like their values.

#include "base/numeric/round_to_half.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/numeric/half.h"
#include "base/shape.h"
#include "base/threads/thread_pool.h"

namespace tenon {
namespace {

using std::int32_t;

constexpr int64_t task_elements = 1 << 17;
constexpr int32_t magnitude_mask = 0x7fffffff;
constexpr int32_t infinity = 0x7f800000;
constexpr int32_t largest_float16 = 0x477fe000;
constexpr int32_t largest_bfloat16 = 0x7f7f0000;

int32_t bits_at(const void* floats, int64_t index) {
  int32_t bits = 0;
  std::memcpy(&bits, static_cast<const std::byte*>(floats) + 4 * index, sizeof bits);
  return bits;
}

template <std::uint16_t (*Encode)(float), int32_t Largest>
void round_stretch(const void* floats, std::uint16_t* halves, int64_t begin, int64_t end) {
  for (int64_t index = begin; index < end; ++index) {
    const int32_t bits = bits_at(floats, index);
    const int32_t magnitude = bits & magnitude_mask;
    const int32_t excess = magnitude < infinity ? std::max(magnitude - Largest, 0) : 0;
    halves[index] = Encode(std::bit_cast<float>(bits - excess));
  }
}

int32_t largest_in_stretch(const void* floats, int64_t begin, int64_t end) {
  int32_t largest = 0;
  for (int64_t index = begin; index < end; ++index) {
    const int32_t magnitude = bits_at(floats, index) & magnitude_mask;
    largest = std::max(largest, magnitude < infinity ? magnitude : 0);
  }
  return largest;
}

}  // namespace

float largest_half(ElementType type) {
  return std::bit_cast<float>(type == ElementType::float16 ? largest_float16 : largest_bfloat16);
}

float largest_finite(const Tensor& floats, int threads) {
  const int64_t count = floats.size();
  std::vector<int32_t> largest(threads);
  parallel_for(threads, ceil_div(count, task_elements), [&](int64_t task, int slot) {
    const int64_t begin = task * task_elements;
    const int64_t end = std::min(begin + task_elements, count);
    largest[slot] = std::max(largest[slot], largest_in_stretch(floats.data(), begin, end));
  });
  return std::bit_cast<float>(std::ranges::max(largest));
}

Tensor round_to_half(const Tensor& floats, ElementType type, int threads) {
  const int64_t count = floats.size();
  Tensor halves(type, floats.shape());
  const auto round = type == ElementType::float16 ? round_stretch<to_float16, largest_float16>
                                                  : round_stretch<to_bfloat16, largest_bfloat16>;
  parallel_for(threads, ceil_div(count, task_elements), [&](int64_t task, int /*slot*/) {
    const int64_t begin = task * task_elements;
    round(floats.data(), static_cast<std::uint16_t*>(halves.data()), begin,
          std::min(begin + task_elements, count));
  });
  return halves;
}

}  // namespace tenon
