// UnfoldTensor and DynamicTimeWarping, with which Whisper finds the times of its words.

#include "ops/framework/computation.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

int64_t unfolded_axis(const Inference& inference) {
  return resolve_axis(inference.attributes.integer("dim", -1), inference.rank(0));
}

void unfold_shape(Inference& inference) {
  const int64_t size = positive_attribute(inference.attributes, "size");
  Dims shape = inference.shape(0);
  Dim& length = shape[unfolded_axis(inference)];
  if (length.is_constant() && length.value() < size) {
    reject("a slice of {} does not fit in {}", size, inference.input(0).description());
  }
  length = floor_div(length - size, positive_attribute(inference.attributes, "step", 1)) + 1;
  shape.emplace_back(size);
  inference.set_shape(shape);
}

void lower_unfold(Lowering& lowering) {
  const int64_t axis = unfolded_axis(lowering.facts);
  View view = lowering.input(0);
  view.shape = lowering.output_shape();
  view.strides.push_back(view.strides[axis]);
  view.strides[axis] *= view.shape[axis] > 1 ? lowering.attributes().integer("step", 1) : 1;
  lowering.results = {view};
}

void warping_shape(Inference& inference) {
  if (inference.rank(0) != 2) {
    expect_shape(inference, 0, "the costs", {1, any_size(), any_size()});
  }
  inference.set_shape({2, any_size()});
}

enum class Move : std::uint8_t { diagonal, down, right };

/// For each cell, the last move of the cheapest path to it. Ties go as in Whisper's own code.
CountedVector<Move> cheapest_moves(const Tensor& costs, int64_t columns) {
  constexpr float unreachable = std::numeric_limits<float>::infinity();
  CountedVector<Move> moves(costs.size());
  CountedVector<float> totals(columns, unreachable);
  CountedVector<double> own(columns);
  InterruptionPoll poll;
  for (int64_t start = 0; start < costs.size(); start += columns) {
    load_elements(costs.type(), costs.data(), {start, columns}, own.data());
    float diagonal = start == 0 ? 0 : unreachable;
    float left = unreachable;
    for (int64_t column = 0; column < columns; ++column) {
      poll.count();
      const float above = totals[column];
      Move move = diagonal < above && diagonal < left ? Move::diagonal : Move::right;
      move = above < diagonal && above < left ? Move::down : move;
      moves[start + column] = move;
      left = std::array{diagonal, above, left}[static_cast<size_t>(move)] +
             static_cast<float>(own[column]);
      diagonal = std::exchange(totals[column], left);
    }
  }
  return moves;
}

void compute_warping(Computation& computation) {
  const Tensor& costs = computation.tensor(0);
  const int64_t columns = costs.shape().back();
  const CountedVector<Move> moves = cheapest_moves(costs, columns);
  CountedVector<int64_t> rows;
  CountedVector<int64_t> path;
  int64_t column = columns - 1;
  for (int64_t row = costs.shape().rbegin()[1] - 1; row >= 0 && column >= 0;) {
    rows.push_back(row);
    path.push_back(column);
    const Move move = moves[row * columns + column];
    row -= move == Move::right ? 0 : 1;
    column -= move == Move::down ? 0 : 1;
  }
  path.insert(path.end(), rows.begin(), rows.end());
  std::ranges::reverse(path);
  computation.results = {make_tensor(ElementType::int32, {2, std::ssize(rows)}, path)};
}

}  // namespace

constexpr auto alignment_table = std::to_array<Operator>({
    {.name = "com.microsoft.UnfoldTensor",
     .attributes = "dim size step",
     .traits = slicing_traits,
     .shape = unfold_shape,
     .lower = lower_unfold},
    {.name = "com.microsoft.DynamicTimeWarping",
     .accepts = Accepts::floats,
     .traits = {.ranks = true, .host_reason = shape_from_data},
     .type = [](const Inference&) { return ElementType::int32; },
     .shape = warping_shape,
     .compute = compute_warping},
});
extern constexpr OperatorTable alignment_operators = alignment_table;

}  // namespace tenon
