#pragma once

#include "ops/linalg/epilogue.h"

namespace tenon {

/// A flag on a MatMul node: the last two axes of its second input are swapped.
inline constexpr std::string_view transpose_right_attribute = "transpose_right";

/// The `row_inputs` of a matmul by one matrix.
inline constexpr InputSet matmul_row_inputs{1U | 1U << Epilogue::residual};

/// The shape of numpy.matmul(left, right); nothing if the shapes are known not to fit.
std::optional<Dims> matmul_result_shape(const Dims& left, const Dims& right);

void matmul_shape(Inference& inference);

/// For weights that have a row for each column of the result: the left operand as one dense matrix.
GemmViews arrange_rows(const Lowering& lowering);

}  // namespace tenon
