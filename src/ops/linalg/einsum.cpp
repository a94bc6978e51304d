// Einsum. Diagonals and transposes are views. The inputs are then multiplied two at a time, and a
// label is summed over as soon as nothing else needs it.

#include <map>

#include "ops/autodiff/backward.h"
#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"
#include "ops/linalg/einsum_equation.h"

namespace tenon {
namespace {

Equation equation_of(const Inference& inference) {
  Integers ranks;
  for (size_t index = 0; index < inference.inputs.size(); ++index) {
    ranks.push_back(inference.rank(index));
  }
  return parse_equation(inference.attributes.required<std::string>("equation"), ranks);
}

int64_t place_of(int label, const Labels& labels) {
  return std::ranges::find(labels, label) - labels.begin();
}

bool holds(const Labels& labels, int label) {
  return place_of(label, labels) < std::ssize(labels);
}

/// A size of 1 broadcasts against another input's, but a diagonal must be square.
void einsum_shape(Inference& inference) {
  const Equation equation = equation_of(inference);
  std::map<int, Dim> sizes;
  for (size_t index = 0; index < equation.inputs.size(); ++index) {
    const Labels& labels = equation.inputs[index];
    const Dims& shape = inference.shape(index);
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      Dim& size = sizes.try_emplace(labels[axis], 1).first->second;
      if (!try_broadcast({size}, {shape[axis]}) ||
          known_to_differ(shape[axis], shape[place_of(labels[axis], labels)])) {
        reject("axis {} of input {}, {}, must have size {} to fit the equation", axis, index,
               inference.input(index).description(), size.to_string());
      }
      size = broadcast(size, shape[axis]);
    }
  }
  Dims shape;
  for (const int label : equation.output) {
    shape.push_back(sizes[label]);
  }
  inference.set_shape(std::move(shape));
}

/// A view whose axes have distinct labels. It has no axis of size 1, so nothing broadcasts.
struct Factor {
  View view;
  Labels labels{};

  /// The view with its axes in this order, and axes of size 1 for the labels that it lacks.
  View arranged(const Labels& order) const {
    View result{{view.type}, view.buffer, view.offset};
    for (const int label : order) {
      result.shape.push_back(holds(labels, label) ? view.shape[place_of(label, labels)] : 1);
      result.strides.push_back(holds(labels, label) ? view.strides[place_of(label, labels)] : 0);
    }
    return result;
  }
};

Factor factor_of(const View& input, const Labels& labels) {
  Factor factor{{{input.type}, input.buffer, input.offset}};
  // In memory order, so that merging axes for a matmul seldom takes a copy.
  for (const int64_t axis : memory_order(input)) {
    if (holds(factor.labels, labels[axis])) {
      factor.view.strides[place_of(labels[axis], factor.labels)] += input.strides[axis];
    } else if (input.shape[axis] != 1) {
      factor.labels.push_back(labels[axis]);
      factor.view.shape.push_back(input.shape[axis]);
      factor.view.strides.push_back(input.strides[axis]);
    }
  }
  return factor;
}

Labels operator+(Labels left, const Labels& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

Labels without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](int label) { return holds(others, label); });
  return labels;
}

Labels shared(const Labels& labels, const Labels& others) {
  return without(labels, without(labels, others));
}

Factor keep_only(const Lowering& lowering, const Factor& factor, const Labels& needed) {
  Integers axes;
  for (const int label : without(factor.labels, needed)) {
    axes.push_back(place_of(label, factor.labels));
  }
  if (axes.empty()) {
    return factor;
  }
  return {lowering.call("ReduceSum", {factor.view, axes}, {{"keepdims", int64_t{0}}}),
          shared(factor.labels, needed)};
}

View as_matrices(Recorder& recorder, const Factor& factor, const Labels& batch, const Labels& rows,
                 const Labels& columns) {
  Shape shape = factor.arranged(batch).shape;
  shape.insert(shape.end(), {factor.arranged(rows).size(), factor.arranged(columns).size()});
  return recorder.reshape(factor.arranged(batch + rows + columns), shape);
}

Factor multiply(const Lowering& lowering, const Factor& left, const Factor& right,
                const Labels& needed) {
  Recorder& recorder = lowering.recorder;
  const Labels both = shared(left.labels, right.labels);
  const Labels batch = shared(both, needed);
  const Labels k_size = without(both, needed);
  const Labels rows = without(left.labels, both);
  const Labels columns = without(right.labels, both);
  const Labels labels = batch + rows + columns;
  if (k_size.empty()) {
    return {lowering.call("Mul", {left.arranged(labels), right.arranged(labels)}), labels};
  }
  const View first = as_matrices(recorder, left, batch, rows, k_size);
  const View product =
      lowering.call("MatMul", {first, as_matrices(recorder, right, batch, k_size, columns)});
  Shape shape = left.arranged(batch + rows).shape;
  std::ranges::copy(right.arranged(columns).shape, std::back_inserter(shape));
  return {recorder.reshape(product, shape), labels};
}

/// The output's labels, and those of all the factors but the one at `skipped`.
Labels needed_labels(Labels output, const std::vector<Factor>& factors, size_t skipped) {
  for (size_t index = 0; index < factors.size(); ++index) {
    output = index == skipped ? output : output + factors[index].labels;
  }
  return output;
}

void lower_einsum(Lowering& lowering) {
  const Equation equation = equation_of(lowering.facts);
  const ElementType type = lowering.output_type();
  std::vector<Factor> factors;
  factors.reserve(equation.inputs.size());
  for (size_t index = 0; index < equation.inputs.size(); ++index) {
    factors.push_back(factor_of(lowering.input(index), equation.inputs[index]));
  }
  // A half type is enough for a single product or sum, which is rounded only once.
  bool takes_steps = factors.size() > 2;
  for (size_t index = 0; factors.size() == 2 && index < 2; ++index) {
    takes_steps =
        takes_steps ||
        !without(factors[index].labels, needed_labels(equation.output, factors, index)).empty();
  }
  const ElementType wide = is_half(type) && takes_steps ? ElementType::float32 : type;
  for (size_t index = 0; index < factors.size(); ++index) {
    factors[index].view = cast_view(lowering.recorder, factors[index].view, wide);
    factors[index] =
        keep_only(lowering, factors[index], needed_labels(equation.output, factors, index));
  }

  Factor total = factors.front();
  factors.erase(factors.begin());
  while (!factors.empty()) {
    // The factor that brings the fewest new elements keeps the product small.
    const auto next = std::ranges::min_element(factors, {}, [&](const Factor& factor) {
      return factor.arranged(without(factor.labels, total.labels)).size();
    });
    total = multiply(lowering, total, *next,
                     needed_labels(equation.output, factors, next - factors.begin()));
    factors.erase(next);
  }
  lowering.results = {cast_view(lowering.recorder, total.arranged(equation.output), type)};
}

/// `values` where the axes of each repeated label meet in `like`, and 0 elsewhere.
Value* on_diagonals(const Backward& backward, Value* values, Value* like, const Labels& labels) {
  Builder& builder = backward.builder;
  const auto positions = [&](int64_t axis) {
    Value* length = builder.add(
        "Gather",
        {backward.shape_of(like), builder.scalar(ElementType::int64, static_cast<double>(axis))});
    Value* numbers =
        builder.add("Range", {backward.number(0, length), length, backward.number(1, length)});
    return builder.align_to_axis(numbers, like, axis);
  };
  for (int64_t axis = 0; axis < std::ssize(labels); ++axis) {
    if (const int64_t first = place_of(labels[axis], labels); first != axis) {
      Value* meets = builder.add("Equal", {positions(first), positions(axis)});
      values = builder.add("Where", {meets, values, backward.number(0, values)});
    }
  }
  return values;
}

/// An input swaps places with the output. Its gradient is the same all along an axis whose label
/// nothing else has.
Value* gradient_of_input(const Backward& backward, Equation equation, size_t index) {
  Value* input = backward.input(index);
  const Labels labels = std::exchange(equation.inputs[index], equation.output);
  std::vector<Value*> operands = backward.node.inputs;
  operands[index] = backward.gradient();
  equation.output.clear();
  Integers left_out;
  for (const int label : labels) {
    const auto has_it = [&](const Labels& others) { return holds(others, label); };
    if (!has_it(equation.output) && std::ranges::any_of(equation.inputs, has_it)) {
      equation.output.push_back(label);
    } else {
      left_out.push_back(std::ssize(equation.output) + std::ssize(left_out));
    }
  }
  Value* sums = backward.add("Einsum", operands, {{"equation", text_of(equation)}});
  if (!left_out.empty()) {
    sums = backward.add("Unsqueeze", {sums, backward.builder.integers(left_out)});
  }
  // Along any axis, either this input or the others may have been broadcast.
  sums = backward.sum_like(expand_like(backward.builder, sums, input), input);
  return on_diagonals(backward, sums, input, labels);
}

void einsum_gradient(Backward& backward) {
  Integers ranks;
  for (size_t index = 0; index < backward.results.size(); ++index) {
    ranks.push_back(backward.rank(index));
  }
  const Equation equation =
      parse_equation(backward.attributes().required<std::string>("equation"), ranks);
  for (size_t index = 0; index < ranks.size(); ++index) {
    backward.results[index] =
        backward.wants(index) ? gradient_of_input(backward, equation, index) : nullptr;
  }
}

}  // namespace

constexpr auto einsum_table = std::to_array<Operator>({
    {.name = "Einsum",
     .max_inputs = variadic,
     .attributes = "equation",
     .accepts = Accepts::numbers,
     .type = common_type,
     .shape = einsum_shape,
     .lower = lower_einsum,
     .gradient = einsum_gradient,
     .refine_traits =
         [](const Node& node, Traits& traits) {
           traits.role = node.inputs.size() > 1 ? Role::gemm : Role::none;
         }},
});
extern constexpr OperatorTable einsum_operators = einsum_table;

}  // namespace tenon
