#pragma once

// Plain kernels for every primitive and element type. They fold constants, stand in where a back
// end has nothing faster, and are what the fast kernels are tested against. Floats are summed in
// float64.

#include "primitives/primitive.h"
#include "primitives/visibility.h"

namespace tenon::reference {

void run(const Operation& operation, Addresses addresses);

/// These compute the output's positions from `begin` to `end`, so threads can share them.
void run_part(const Elementwise& elementwise, const Operation& operation, Addresses addresses,
              int64_t begin, int64_t end);
void run_part(const Copy& copy, const Operation& operation, Addresses addresses, int64_t begin,
              int64_t end);
void run_part(const Rope& rope, const Operation& operation, Addresses addresses, int64_t begin,
              int64_t end);
void run_part(const Gather& gather, const Operation& operation, Addresses addresses, int64_t begin,
              int64_t end);
void run_part(const Sample& sample, const Operation& operation, Addresses addresses, int64_t begin,
              int64_t end);

/// These compute the output's rows from `first_row` to `end_row`.
void run_rows(const RoiPool& pool, const Operation& operation, Addresses addresses,
              int64_t first_row, int64_t end_row);
void run_rows(const Sort& sort, const Operation& operation, Addresses addresses, int64_t first_row,
              int64_t end_row);
void run_rows(const Scan& scan, const Operation& operation, Addresses addresses, int64_t first_row,
              int64_t end_row);

/// One row of an attention's output, counted over [batch, heads, queries]. Any new keys must have
/// been appended.
void run_query(const Attention& attention, const Operation& operation, Addresses addresses,
               const Visibility& visibility, int64_t row);

void run(const Scatter& scatter, const Operation& operation, Addresses addresses);
void run(const Compact& compact, const Operation& operation, Addresses addresses);
void run(const Suppress& suppress, const Operation& operation, Addresses addresses);
void run(const Reduce& reduce, const Operation& operation, Addresses addresses);
void run(const Normalize& normalize, const Operation& operation, Addresses addresses);
void run(const Softmax& softmax, const Operation& operation, Addresses addresses);
void run(const Attention& attention, const Operation& operation, Addresses addresses);
void run(const LinearAttention& attention, const Operation& operation, Addresses addresses);
void run(const GroupedMatMul& grouped, const Operation& operation, Addresses addresses);
void run(const MatMul& matmul, const Operation& operation, Addresses addresses);
void run(const Convolution& convolution, const Operation& operation, Addresses addresses);
void run(const Pool& pool, const Operation& operation, Addresses addresses);
void run(const Recurrence& recurrence, const Operation& operation, Addresses addresses);
void run(const QuantizedGemm& gemm, const Operation& operation, Addresses addresses);
void run(const Interpolate& interpolate, const Operation& operation, Addresses addresses);
void run(const BlockMatMul& matmul, const Operation& operation, Addresses addresses);
void run(const NormalizeGradient& normalize, const Operation& operation, Addresses addresses);
void run(const LogSumExp& primitive, const Operation& operation, Addresses addresses);
void run(const CrossEntropyGradient& primitive, const Operation& operation, Addresses addresses);
void run(const ColumnMoments& primitive, const Operation& operation, Addresses addresses);
void run(const GroupFactors& primitive, const Operation& operation, Addresses addresses);
void run(const ColumnSums& primitive, const Operation& operation, Addresses addresses);
void run(const FilterGradient& primitive, const Operation& operation, Addresses addresses);
void run(const MaxPoolGradient& primitive, const Operation& operation, Addresses addresses);
void run(const AttentionGradient& attention, const Operation& operation, Addresses addresses);

double dot(const double* left, const double* right, int64_t count);

/// An opcode of one operand, on a real number.
double apply_unary(Opcode opcode, double x);

/// An epilogue's clamp and function.
double activate(const Epilogue& epilogue, double sum);

/// Applies the epilogue to row-major sums and stores them as the operation's output.
void finish_sums(const Epilogue& epilogue, const Operation& operation, Addresses addresses,
                 CountedVector<double> sums);

}  // namespace tenon::reference
