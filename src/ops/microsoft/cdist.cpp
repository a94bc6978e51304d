// CDist, with which skl2onnx's neighbours and Gaussian processes may begin. It sums the squares of
// differences. Expanding them into products would be faster, but would lose the digits of just the
// nearest pairs.

#include <cmath>

#include "ops/framework/attribute_lists.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/framework/row_blocks.h"
#include "ops/ml/vector_set.h"

namespace tenon {
namespace {

using Points = std::variant<VectorSet<float>, VectorSet<double>>;

struct Metric {
  bool takes_root;
  /// The second input, if that is a constant.
  std::optional<Points> points{};
};

bool is_supported(ElementType type) {
  return type == ElementType::float32 || type == ElementType::float64;
}

template <typename Real>
Points packed(const Tensor& matrix) {
  // The elements of a file's constant need not be aligned.
  const Tensor copy = matrix.clone();
  return VectorSet<Real>(copy.values<Real>(), matrix.shape()[0], matrix.shape()[1]);
}

Points points_of(const Tensor& matrix) {
  return matrix.type() == ElementType::float32 ? packed<float>(matrix) : packed<double>(matrix);
}

void import_distances(Import& node) {
  Metric metric{choice_attribute<bool>(node.attributes, "metric", {"sqeuclidean", "euclidean"})};
  const Value* second = node.input(1);
  if (second != nullptr && second->is_constant() && second->fact.rank() == 2 &&
      is_supported(second->fact.type)) {
    metric.points = points_of(second->fact.constant.value());
  }
  node.attributes = prepare(std::move(metric));
}

ElementType distances_type(const Inference& inference) {
  const ElementType type = common_type(inference);
  if (!is_supported(type)) {
    reject("it takes float32 or float64, not {}; add a Cast", name_of(type));
  }
  return type;
}

void distances_shape(Inference& inference) {
  if (inference.rank(0) != 2 || inference.rank(1) != 2 ||
      known_to_differ(inference.shape(0)[1], inference.shape(1)[1])) {
    reject("it takes two matrices with rows of one length, not {} and {}",
           inference.input(0).description(), inference.input(1).description());
  }
  inference.set_shape({inference.shape(0)[0], inference.shape(1)[0]});
}

template <typename Real>
void measure_all(const Computation& computation, const VectorSet<Real>& points, Tensor& output) {
  const bool takes_root = prepared<Metric>(computation.attributes()).takes_root;
  const Real* rows = computation.tensor(0).values<Real>().data();
  Real* results = output.values<Real>().data();
  const auto measure = [&](const Block& block) {
    const CountedVector<Real> squares =
        points.measure(*computation.kernels, Measure::squared_distance,
                       {rows + block.first * points.length(), block.count, points.length()});
    for (int64_t row = 0; row < block.count; ++row) {
      const auto own = std::span(squares).subspan(row * points.stride(), points.count());
      std::ranges::transform(own, results + (block.first + row) * points.count(),
                             [=](Real square) { return takes_root ? std::sqrt(square) : square; });
    }
  };
  for_blocks(computation.threads, output.shape()[0], points.block_rows, points.cycles_per_row(),
             measure);
}

void compute_distances(Computation& computation) {
  Tensor output(computation.output_type(), computation.output_shape());
  const auto measure = [&](const auto& points) { measure_all(computation, points, output); };
  const std::optional<Points>& points = prepared<Metric>(computation.attributes()).points;
  if (output.size() > 0 && points) {
    std::visit(measure, *points);
  } else if (output.size() > 0) {
    std::visit(measure, points_of(computation.tensor(1)));
  }
  computation.results.emplace_back(std::move(output));
}

}  // namespace

constexpr auto cdist_table = std::to_array<Operator>({
    {.name = "com.microsoft.CDist",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "metric",
     .import = import_distances,
     .type = distances_type,
     .shape = distances_shape,
     .compute = compute_distances},
});
extern constexpr OperatorTable cdist_operators = cdist_table;

}  // namespace tenon
