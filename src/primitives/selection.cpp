#include "primitives/selection.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/threads/interruption.h"

namespace tenon {
namespace {

struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

Box read_box(const float* numbers, bool is_centered) {
  Box box{};
  for (size_t axis = 0; axis < 2; ++axis) {
    const float first = numbers[axis];
    const float second = numbers[axis + 2];
    box.low[axis] = is_centered ? first - second / 2 : std::min(first, second);
    box.high[axis] = is_centered ? first + second / 2 : std::max(first, second);
  }
  return box;
}

bool overlap_too_much(const Box& left, const Box& right, float threshold) {
  float shared = 1;
  for (size_t axis = 0; axis < 2; ++axis) {
    const float side =
        std::min(left.high[axis], right.high[axis]) - std::max(left.low[axis], right.low[axis]);
    if (side <= 0) {
      return false;
    }
    shared *= side;
  }
  return shared / (left.area() + right.area() - shared) > threshold;
}

}  // namespace

CountedVector<int64_t> select_boxes(const Suppress& rules, const float* boxes,
                                    std::span<const float> scores) {
  CountedVector<std::pair<float, int64_t>> candidates;
  InterruptionPoll poll;
  for (int64_t index = 0; index < std::ssize(scores); ++index) {
    poll.count();
    if (rules.least_score ? scores[index] > *rules.least_score : !std::isnan(scores[index])) {
      candidates.emplace_back(scores[index], -index);
    }
  }
  // A heap, since the limit is often reached long before the end.
  std::ranges::make_heap(candidates);
  CountedVector<int64_t> selected;
  CountedVector<Box> kept;
  for (; !candidates.empty() && std::ssize(kept) < rules.most; candidates.pop_back()) {
    poll.count(1 + std::ssize(kept));
    std::ranges::pop_heap(candidates);
    const int64_t index = -candidates.back().second;
    const Box box = read_box(boxes + 4 * index, rules.is_centered);
    const auto suppresses = [&](const Box& other) {
      return overlap_too_much(box, other, rules.overlap);
    };
    if (std::ranges::none_of(kept, suppresses)) {
      kept.push_back(box);
      selected.push_back(index);
    }
  }
  return selected;
}

}  // namespace tenon
