// Operators whose elements follow from where they stand.

#include <cmath>

#include "base/elements.h"
#include "ops/core/backward.h"
#include "ops/core/lowering.h"

namespace tenon {
namespace {

constexpr ElementType int64 = ElementType::int64;

View number(Recorder& recorder, int64_t value) {
  return recorder.constant(Tensor::from<int64_t>({}, {value}));
}

/// The matrix of formula(column - row, offset). Each diagonal's value is computed once.
View by_diagonal(Recorder& recorder, int64_t rows, int64_t columns, const View& offset,
                 FunctionRef<Term(Term, Term)> formula) {
  View matrix =
      recorder.map({recorder.iota(rows + columns - 1), number(recorder, rows - 1), offset},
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
      lowering.facts.has(1) ? reinterpret(lowering.input(1), {}) : number(recorder, 0);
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
  const View offset = number(recorder, lowering.attributes().integer("k", 0));
  const View eye = by_diagonal(recorder, shape[0], shape[1], offset, [&](Term diagonal, Term k) {
    return cast(apply(Opcode::equal, diagonal, k), lowering.output_type());
  });
  lowering.results = {recorder.dense(eye)};
}

/// Before opset 11 a negative index did not count from the end; it was out of range.
void import_one_hot(Import& node) {
  Builder& builder = node.builder;
  node.inputs[0] = builder.cast(node.inputs[0], int64);
  node.inputs[1] = builder.cast(node.inputs[1], int64);
  node.attributes.set("wraps", int64_t{node.opset >= 11 ? 1 : 0});
}

int64_t hot_axis(const Inference& inference) {
  return resolve_axis(inference.attributes.integer("axis", -1), inference.rank(0) + 1);
}

void one_hot_shape(Inference& inference) {
  const Dims depth = inference.sizes(1).value_or(Dims{Dim::unknown_size()});
  if (depth.size() != 1 || (depth[0].is_constant() && depth[0].value() < 0)) {
    reject("its depth must be one number that is not negative, and is {}", to_string(depth));
  }
  if (inference.rank(2) != 1 || known_to_differ(inference.shape(2)[0], 2)) {
    reject("its values must be a list of two, and are {}", inference.input(2).description());
  }
  Dims shape = inference.shape(0);
  shape.insert(shape.begin() + hot_axis(inference), depth[0]);
  inference.set_shape(std::move(shape));
}

void lower_one_hot(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const int64_t axis = hot_axis(lowering.facts);
  Shape shape = lowering.output_shape();
  const int64_t depth = std::exchange(shape[axis], 1);
  const View lap = number(recorder, lowering.attributes().flag("wraps", true) ? depth : 0);
  const View indices = recorder.map({recorder.reshape(lowering.input(0), shape), lap},
                                    [](std::span<const Term> terms) {
                                      const Term wrapped = terms[0] + terms[1];
                                      return select(terms[0] < 0, wrapped, terms[0]);
                                    });
  const View hot = lowering.call("Equal", {indices, recorder.iota(depth, axis, std::ssize(shape))});
  const View values = lowering.input(2);
  lowering.results = {
      lowering.call("Where", {hot, slice(values, 0, 1, 1), slice(values, 0, 0, 1)})};
}

int64_t time_axis(const Attributes& attributes) {
  const int64_t time = attributes.integer("time_axis", 0);
  if ((time != 0 && time != 1) || attributes.integer("batch_axis", 1) != 1 - time) {
    reject("one of time_axis and batch_axis must be 0, and the other 1");
  }
  return time;
}

void reverse_sequence_shape(Inference& inference) {
  const int64_t batch_axis = 1 - time_axis(inference.attributes);
  if (inference.rank(0) < 2 || inference.rank(1) != 1 || inference.input(1).type != int64 ||
      known_to_differ(inference.shape(0)[batch_axis], inference.shape(1)[0])) {
    reject("it needs an int64 length for each sequence in {}, and has {}",
           inference.input(0).description(), inference.input(1).description());
  }
  same_shape(inference);
}

void lower_reverse_sequence(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View input = lowering.input(0);
  const int64_t axis = time_axis(lowering.attributes());
  Shape along_batch(input.rank(), 1);
  along_batch[1 - axis] = input.shape[1 - axis];
  const View lengths = recorder.reshape(lowering.input(1), along_batch);
  const View times = recorder.iota(input.shape[axis], axis, input.rank());
  const View sources = recorder.map({lengths, times}, [](std::span<const Term> terms) {
    const Term length = terms[0];
    const Term time = terms[1];
    const Term mirrored = length - time + -1;
    const Term source = select(time < length, mirrored, time);
    // The gather refuses a length that is too large by itself, and a negative one by this.
    const Term out_of_range = time.constant(-INFINITY);
    return select(length < 0, out_of_range, source);
  });
  lowering.results = {lowering.call("GatherElements", {input, broadcast_to(sources, input.shape)},
                                    {{"axis", axis}})};
}

void trilu_gradient(Backward& backward) {
  backward.results[0] =
      backward.add("Trilu", {backward.gradient(), backward.input(1)}, backward.attributes());
}

constexpr auto operators = std::to_array<Operator>({
    {.name = "Trilu",
     .max_inputs = 2,
     .attributes = "upper",
     .shape = trilu_shape,
     .lower = lower_trilu,
     .gradient = trilu_gradient},
    {.name = "EyeLike",
     .attributes = "dtype k",
     .type = eye_type,
     .shape = eye_shape,
     .lower = lower_eye,
     .gradient = no_gradient},
    {.name = "OneHot",
     .min_inputs = 3,
     .max_inputs = 3,
     .attributes = "axis",
     .shape_inputs = 0b10,
     .import = import_one_hot,
     .type = [](const Inference& inference) { return inference.input(2).type; },
     .shape = one_hot_shape,
     .lower = lower_one_hot},
    {.name = "ReverseSequence",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "batch_axis time_axis",
     .shape = reverse_sequence_shape,
     .lower = lower_reverse_sequence,
     .gradient = gradient_of_movement},
});

}  // namespace

std::span<const Operator> position_operators() {
  return operators;
}

}  // namespace tenon
