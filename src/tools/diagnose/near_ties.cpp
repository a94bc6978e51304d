#include "tools/diagnose/near_ties.h"

#include <cmath>

#include "base/numeric/elements.h"
#include "tools/diagnose/comparison.h"

namespace tenon {

std::optional<size_t> ranking_output(const Origin& node) {
  if (node.operator_name == "TopK") {
    return 1;
  }
  const bool is_extreme = node.operator_name == "ArgMax" || node.operator_name == "ArgMin";
  return is_extreme ? std::optional<size_t>(0) : std::nullopt;
}

bool differ_by_near_ties(const Ranking& found, const Ranking& expected, int64_t axis,
                         double tolerance) {
  if (found.scores == nullptr || found.positions == nullptr || expected.scores == nullptr ||
      expected.positions == nullptr ||
      found.positions->tensor().shape() != expected.positions->tensor().shape()) {
    return false;
  }
  Comparison comparison;
  comparison.add(*found.scores, *expected.scores);
  const Deviation error = comparison.deviation("");
  const std::vector<int64_t> chosen = elements_of<int64_t>(found.positions->tensor());
  const std::vector<int64_t> wanted = elements_of<int64_t>(expected.positions->tensor());
  // On equal scores, the standard leaves no choice.
  if (error.largest == 0 || error.relative > tolerance || chosen == wanted) {
    return false;
  }
  const Shape& shape = expected.scores->tensor().shape();
  axis = axis < 0 ? axis + std::ssize(shape) : axis;
  const int64_t length = shape[axis];
  const int64_t inner = element_count(std::span(shape).subspan(axis + 1));
  const int64_t k = std::ssize(chosen) / (element_count(shape) / length);
  const std::vector<double> scores = elements_of<double>(expected.scores->tensor());
  std::vector<bool> is_taken(scores.size());
  for (int64_t index = 0; index < std::ssize(chosen); ++index) {
    const int64_t first = index / (k * inner) * length * inner + index % inner;
    const int64_t at = first + chosen[index] * inner;
    if (chosen[index] < 0 || chosen[index] >= length || is_taken[at] ||
        std::abs(scores[at] - scores[first + wanted[index] * inner]) > 2 * error.largest) {
      return false;
    }
    is_taken[at] = true;
  }
  return true;
}

}  // namespace tenon
