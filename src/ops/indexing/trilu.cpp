// Trilu and EyeLike, whose elements follow from the diagonal that they are on.

#include "base/numeric/elements.h"
#include "ops/autodiff/backward.h"
#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"

namespace tenon {
namespace {

using enum ElementType;

/// The matrix of formula(column - row, offset). Each diagonal's value is computed once.
View by_diagonal(Recorder& recorder, int64_t rows, int64_t columns, const View& offset,
                 FunctionRef<Term(Term, Term)> formula) {
  View matrix =
      recorder.map({recorder.iota(rows + columns - 1), int64_view(recorder, rows - 1), offset},
                   [&](std::span<const Term> terms) {
                     return formula(terms[0] - terms[1], cast(terms[2], int64));
                   });
  matrix.shape = {rows, columns};
  matrix.strides = {-1, 1};
  matrix.offset += rows - 1;
  return matrix;
}

void trilu_shape(Inference& inference) {
  if (inference.rank(0) < 2) {
    reject("it takes matrices, not {}", inference.input(0).description());
  }
  if (inference.has(1) &&
      (!is_integer(inference.input(1).type) || known_to_differ(product(inference.shape(1)), 1))) {
    reject("k must be one integer, and is {}", inference.input(1).description());
  }
  same_shape(inference);
}

void lower_trilu(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View input = lowering.input(0);
  const View offset =
      lowering.facts.has(1) ? reinterpret(lowering.input(1), {}) : int64_view(recorder, 0);
  const bool upper = lowering.attributes().flag("upper", true);
  const View kept =
      by_diagonal(recorder, input.extent(-2), input.extent(-1), offset, [&](Term diagonal, Term k) {
        return upper ? apply(Opcode::less_equal, k, diagonal)
                     : apply(Opcode::less_equal, diagonal, k);
      });
  const Tensor zero = make_tensor<double>(input.type, {}, {0});
  lowering.results = {lowering.call("Where", {kept, input, zero})};
}

ElementType eye_type(const Inference& inference) {
  const auto own = static_cast<int64_t>(inference.input(0).type);
  return element_type_from_onnx(inference.attributes.integer("dtype", own));
}

void eye_shape(Inference& inference) {
  if (inference.rank(0) != 2) {
    reject("it takes a matrix, not {}", inference.input(0).description());
  }
  same_shape(inference);
}

void lower_eye(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const Shape shape = lowering.output_shape();
  const View offset = int64_view(recorder, lowering.attributes().integer("k", 0));
  const View eye = by_diagonal(recorder, shape[0], shape[1], offset, [&](Term diagonal, Term k) {
    return cast(apply(Opcode::equal, diagonal, k), lowering.output_type());
  });
  lowering.results = {recorder.dense(eye)};
}

void trilu_gradient(Backward& backward) {
  backward.results[0] =
      backward.add("Trilu", {backward.gradient(), backward.input(1)}, backward.attributes());
}

}  // namespace

constexpr auto trilu_table = std::to_array<Operator>({
    {.name = "Trilu",
     .max_inputs = 2,
     .attributes = "upper",
     .traits = {.role = Role::movement},
     .shape = trilu_shape,
     .lower = lower_trilu,
     .gradient = trilu_gradient},
    {.name = "EyeLike",
     .attributes = "dtype k",
     .type = eye_type,
     .shape = eye_shape,
     .lower = lower_eye,
     .gradient = no_gradient},
});
extern constexpr OperatorTable trilu_operators = trilu_table;

}  // namespace tenon
