// NonMaxSuppression.

#include <cmath>

#include "base/threads/thread_pool.h"
#include "ops/framework/computation.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"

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

struct Rules {
  bool is_centered;
  int64_t most;
  float overlap;
  std::optional<double> least_score;
};

/// The boxes kept for one class of one image, best first. Among equals the first box wins.
CountedVector<int64_t> select_boxes(const Rules& rules, const float* boxes,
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

ElementType suppression_type(const Inference& inference) {
  for (size_t input = 0; input < inference.inputs.size(); ++input) {
    if (inference.has(input)) {
      require_one_type(input == 2 ? ElementType::int64 : ElementType::float32,
                       inference.input(input).type);
    }
  }
  const int64_t format = inference.attributes.integer("center_point_box", 0);
  if (format != 0 && format != 1) {
    reject("center_point_box is {}; it must be 0 or 1", format);
  }
  return ElementType::int64;
}

void suppression_shape(Inference& inference) {
  const Dims& scores = inference.shape(1);
  if (scores.size() != 3) {
    reject("its scores must be [batch, classes, boxes], and are {}",
           inference.input(1).description());
  }
  expect_shape(inference, 0, "boxes", {scores[0], scores[2], 4});
  inference.set_shape({Dim::unknown_size(), 3});
}

/// An empty tensor counts as left out.
std::optional<double> optional_number(const Computation& computation, size_t input) {
  if (!computation.has(input) || computation.tensor(input).size() == 0) {
    return std::nullopt;
  }
  const Tensor& tensor = computation.tensor(input);
  if (tensor.size() > 1) {
    reject("input {} must be one number, and is {}", input, tensor.description());
  }
  return elements_of<double>(tensor)[0];
}

void compute_suppression(Computation& computation) {
  const Tensor& scores = computation.tensor(1);
  const int64_t classes = scores.shape()[1];
  const int64_t count = scores.shape()[2];
  const double most = std::min<double>(optional_number(computation, 2).value_or(0), count);
  const Rules rules{computation.attributes().flag("center_point_box"), static_cast<int64_t>(most),
                    static_cast<float>(optional_number(computation, 3).value_or(0)),
                    optional_number(computation, 4)};
  if (std::isnan(rules.overlap) || rules.overlap < 0 || rules.overlap > 1) {
    reject("iou_threshold is {}; it must be from 0 to 1", rules.overlap);
  }
  const float* boxes = computation.tensor(0).values<float>().data();
  CountedVector<CountedVector<int64_t>> selected(count == 0 ? 0 : scores.size() / count);
  parallel_for(computation.threads, std::ssize(selected), [&](int64_t list, int) {
    selected[list] = select_boxes(rules, boxes + list / classes * count * 4,
                                  scores.values<float>().subspan(list * count, count));
  });
  CountedVector<int64_t> triples;
  for (int64_t list = 0; list < std::ssize(selected); ++list) {
    for (const int64_t box : selected[list]) {
      triples.insert(triples.end(), {list / classes, list % classes, box});
    }
  }
  computation.results = {make_tensor(ElementType::int64, {std::ssize(triples) / 3, 3}, triples)};
}

}  // namespace

constexpr auto operators = std::to_array<Operator>({
    {.name = "NonMaxSuppression",
     .min_inputs = 2,
     .max_inputs = 5,
     .attributes = "center_point_box",
     .traits = {.ranks = true, .host_reason = shape_from_data},
     .type = suppression_type,
     .shape = suppression_shape,
     .compute = compute_suppression},
});
extern constexpr OperatorTable non_max_suppression_operators = operators;

}  // namespace tenon
