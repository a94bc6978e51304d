// MatMul, and Gemm, which expands into it.

#include "ops/linalg/matmul.h"

#include "ops/autodiff/backward.h"
#include "ops/framework/builder.h"
#include "ops/framework/view_types.h"

namespace tenon {
namespace {

Dims gemm_shape(const Inference& inference) {
  const Dims& left = inference.shape(0);
  Dims right = inference.shape(1);
  const bool transposed = inference.attributes.flag(transpose_right_attribute) && right.size() > 1;
  if (transposed) {
    std::swap(right.back(), right[right.size() - 2]);
  }
  if (std::optional<Dims> shape = matmul_result_shape(left, right)) {
    return std::move(*shape);
  }
  const std::string message =
      fmt::format("cannot multiply {} by {}{}", inference.input(0).description(),
                  name_of(inference.input(1).type), to_string(right));
  const size_t k_axis = right.size() - (right.size() > 1 ? 2 : 1);
  if (left.empty() || right.empty() || !known_to_differ(left.back(), right[k_axis])) {
    reject("{}", message);
  }
  throw SizeMismatch(message, {{{0, left.size() - 1}, {1, k_axis + (transposed ? 1 : 0)}}});
}

/// True if the matrices are row-major, perhaps with gaps between rows. Tidies the strides of axes
/// of size 1, which mean nothing.
bool settle_as_rows(View& view) {
  const int64_t last = view.rank() - 1;
  if (view.shape[last] <= 1) {
    view.strides[last] = 1;
  }
  if (view.shape[last - 1] <= 1) {
    view.strides[last - 1] = std::max<int64_t>(view.shape[last], 1);
  }
  return view.strides[last] == 1 && view.strides[last - 1] >= view.shape[last];
}

View as_rows(Recorder& recorder, View view) {
  return settle_as_rows(view) ? view : recorder.dense(view);
}

View as_rows_or_columns(Recorder& recorder, View view) {
  View transposed = transpose_matrices(view);
  if (view.packing != 0 || settle_as_rows(view)) {
    return view;
  }
  return settle_as_rows(transposed) ? transpose_matrices(transposed) : recorder.dense(view);
}

Shape with_matrix(Shape batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

/// A batch of matrices that would leave a tile of the tensor cores all but empty.
bool are_tiny(const Lowering& lowering, const View& left, const View& right) {
  constexpr int64_t longest_sum = 9;
  constexpr int64_t narrowest_side = 4;
  const int64_t k_size = left.extent(-1);
  return lowering.recorder.capabilities().fuses_regions && left.rank() > 2 && right.rank() > 2 &&
         k_size > 0 && k_size <= longest_sum &&
         std::min(left.extent(-2), right.extent(-1)) <= narrowest_side &&
         lowering.facts.inputs.size() == 2 && !epilogue_of(lowering.node).has_activation();
}

/// One program, which reads the operands wherever they lie.
View multiply_as_map(Recorder& recorder, const View& left, const View& right) {
  std::vector<View> factors;
  for (int64_t k = 0; k < left.extent(-1); ++k) {
    factors.push_back(slice(left, left.rank() - 1, k, 1));
    factors.push_back(slice(right, right.rank() - 2, k, 1));
  }
  return recorder.map(factors, [&](std::span<const Term> terms) {
    Term sum = to_working_type(terms[0]) * to_working_type(terms[1]);
    for (size_t next = 2; next < terms.size(); next += 2) {
      sum = sum + to_working_type(terms[next]) * to_working_type(terms[next + 1]);
    }
    return cast(sum, left.type);
  });
}

void lower_matmul(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  View left = lowering.input(0);
  View right = lowering.input(1);
  const Shape shape = as_constants(gemm_shape(lowering.facts)).value();
  const int64_t k_size = left.extent(-1);
  if (right.rank() == 1) {
    right = recorder.reshape(right, {k_size, 1});
  } else if (lowering.attributes().flag(transpose_right_attribute)) {
    right = transpose_matrices(right);
  }
  if (are_tiny(lowering, left, right)) {
    const View product = multiply_as_map(recorder, left, right);
    lowering.results = {lowering.may_give_any_view() ? product : recorder.dense(product)};
    return;
  }
  // Against one matrix, the left batch is just more rows.
  if (right.rank() == 2 || left.rank() == 1) {
    const int64_t rows = element_count(std::span(left.shape).first(left.rank() - 1));
    left = recorder.reshape(left, {rows, k_size});
  }
  const bool takes_columns =
      recorder.capabilities().multiplies_in_place && right.packing == 0 && is_float(left.type);
  left = takes_columns ? as_rows_or_columns(recorder, left) : as_rows(recorder, left);
  right = as_rows_or_columns(recorder, right);

  const int64_t rows = left.extent(-2);
  const int64_t columns = right.extent(-1);
  const int64_t batch_axes = std::max(left.rank(), right.rank()) - 2;
  const Shape batch(shape.begin(), shape.begin() + batch_axes);
  if (batch_axes > 0) {
    left = broadcast_to(left, with_matrix(batch, rows, k_size));
    right = broadcast_to(right, with_matrix(batch, k_size, columns));
  }
  const AxisOrder order = row_major_order(std::ssize(shape));
  lower_gemm(lowering, {left, right, shape, order, with_matrix(batch, rows, columns)},
             [](const Epilogue& epilogue) -> Primitive { return MatMul{epilogue}; });
}

WeightUse matmul_weight_use(const Node& node, size_t input) {
  if (input != 1 || node.inputs[1]->fact.rank() != 2) {
    return {};
  }
  const bool is_transposed = node.attributes.flag(transpose_right_attribute);
  return {.kind = is_transposed ? WeightUse::Kind::transposed_right_matrix
                                : WeightUse::Kind::right_matrix,
          .may_round = true};
}

Value* multiply(const Backward& backward, Value* left, Value* right, bool transposes_right) {
  Attributes attributes;
  attributes.set(transpose_right_attribute, int64_t{transposes_right ? 1 : 0});
  return backward.add("MatMul", {left, right}, attributes);
}

/// left^T x right.
Value* multiply_columns(const Backward& backward, Value* left, Value* right) {
  AxisOrder order = row_major_order(left->fact.rank());
  std::swap(order.back(), order[order.size() - 2]);
  return backward.add("MatMul", {backward.add("Transpose", {left}, {{"perm", order}}), right});
}

/// The rewrites before differentiation give it a bias at most, and no residual or activation.
void matmul_gradient(Backward& backward) {
  Builder& builder = backward.builder;
  const bool is_transposed =
      backward.attributes().flag(transpose_right_attribute) && backward.rank(1) > 1;
  Value* left = backward.input(0);
  Value* right = backward.input(1);
  Value* gradient = backward.gradient();
  differentiate_bias(backward, -1);
  const auto with_axis = [&](Value* value, int64_t axis) {
    return backward.add("Unsqueeze", {value, builder.integers({axis})});
  };
  if (backward.rank(1) == 1) {
    right = with_axis(right, -1);
    gradient = with_axis(gradient, -1);
  }
  if (backward.rank(0) == 1) {
    left = with_axis(left, -2);
    gradient = with_axis(gradient, -2);
  }
  if (backward.wants(0)) {
    Value* whole = multiply(backward, gradient, right, !is_transposed);
    backward.results[0] = reshape_like(builder, backward.sum_like(whole, left), backward.input(0));
  }
  if (backward.wants(1)) {
    // Against one matrix the batch is just more rows, and the matmul sums over those.
    if (right->fact.rank() == 2 && left->fact.rank() > 2) {
      left = backward.add("Flatten", {left}, {{"axis", int64_t{-1}}});
      gradient = backward.add("Flatten", {gradient}, {{"axis", int64_t{-1}}});
    }
    Value* whole = is_transposed ? multiply_columns(backward, gradient, left)
                                 : multiply_columns(backward, left, gradient);
    backward.results[1] = reshape_like(builder, backward.sum_like(whole, right), backward.input(1));
  }
}

/// alpha * A x B + beta * C. Rewrites fold the factor and the sum back into the matmul.
void import_gemm(Import& node) {
  Builder& builder = node.builder;
  Value* left = node.inputs[0];
  const Fact& right = node.inputs[1]->fact;
  if (right.shape && right.rank() != 2) {
    reject("its second input must be a matrix, and is {}", right.description());
  }
  if (node.attributes.flag("transA") && !left->fact.shape) {
    // Transpose would need the rank.
    left = builder.add("Einsum", {left}, {{"equation", std::string("...ij->...ji")}});
  } else if (node.attributes.flag("transA") && left->fact.rank() != 1) {
    AxisOrder order = row_major_order(std::max<int64_t>(left->fact.rank(), 2));
    std::swap(order.back(), order[order.size() - 2]);
    left = builder.add("Transpose", {left}, {{"perm", order}});
  }
  Attributes attributes;
  attributes.set(transpose_right_attribute, node.attributes.integer("transB", 0));
  Value* result = builder.add("MatMul", {left, node.inputs[1]}, attributes);

  const float alpha = node.attributes.real("alpha", 1);
  const float beta = node.attributes.real("beta", 1);
  const ElementType type = left->fact.type;
  const bool scales_integers = !is_float(type) && (alpha != 1 || beta != 1);
  const ElementType wide = scales_integers ? ElementType::float64 : type;
  const auto scale = [&](Value* value, float factor) {
    require_one_type(type, value->fact.type);
    value = builder.cast(value, wide);
    return factor == 1 ? value : builder.add("Mul", {value, builder.scalar(wide, factor)});
  };
  result = scale(result, alpha);
  if (node.input(2) != nullptr && beta != 0) {
    result = add_within_shape(builder, result, scale(node.inputs[2], beta), "C");
  }
  node.results = {builder.cast(result, type)};
}

}  // namespace

std::optional<Dims> matmul_result_shape(const Dims& left, const Dims& right) {
  if (left.empty() || right.empty()) {
    return std::nullopt;
  }
  const int64_t left_axes = std::min<int64_t>(std::ssize(left), 2);
  const int64_t right_axes = std::min<int64_t>(std::ssize(right), 2);
  std::optional<Dims> shape = try_broadcast({left.begin(), left.end() - left_axes},
                                            {right.begin(), right.end() - right_axes});
  if (!shape || known_to_differ(left.back(), *(right.end() - right_axes))) {
    return std::nullopt;
  }
  if (left_axes == 2) {
    shape->push_back(left[left.size() - 2]);
  }
  if (right_axes == 2) {
    shape->push_back(right.back());
  }
  return shape;
}

void matmul_shape(Inference& inference) {
  set_gemm_shape(inference, gemm_shape(inference));
}

GemmViews arrange_rows(const Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View left = lowering.input(0);
  const View right = recorder.dense(lowering.input(1));
  Shape shape = left.shape;
  shape.pop_back();
  const int64_t rows = element_count(shape);
  shape.push_back(right.shape[0]);
  return {recorder.dense(recorder.reshape(left, {rows, left.extent(-1)})),
          right,
          shape,
          row_major_order(left.rank()),
          {rows, right.shape[0]}};
}

constexpr auto matmul_table = std::to_array<Operator>({
    {.name = "MatMul",
     .min_inputs = 2,
     .max_inputs = 2,
     .accepts = Accepts::numbers,
     .traits = {.role = Role::gemm, .widening = Widening::always},
     .type = common_type,
     .shape = matmul_shape,
     .lower = lower_matmul,
     .weight_use = matmul_weight_use,
     .gradient = matmul_gradient,
     .refine_traits =
         [](const Node& node, Traits& traits) {
           traits.row_inputs = node.inputs[1]->fact.rank() == 2 ? matmul_row_inputs : InputSet();
         }},
    {.name = "Gemm",
     .min_inputs = 2,
     .max_inputs = 3,
     .attributes = "alpha beta transA transB broadcast",
     .import = import_gemm},
});
extern constexpr OperatorTable matmul_operators = matmul_table;

}  // namespace tenon
