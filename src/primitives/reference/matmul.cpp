#include "base/threads/interruption.h"
#include "primitives/reference.h"

namespace tenon::reference {
namespace {

/// The `index`-th matrix of a batch, row-major.
template <typename Wide>
CountedVector<Wide> read_matrix(const Layout& batch, const std::byte* memory, int64_t index) {
  const Layout matrix{
      batch.type, {batch.extent(-2), batch.extent(-1)}, {batch.stride(-2), batch.stride(-1)}};
  return read_all<Wide>(matrix,
                        memory + batch.offset_at(index, batch.rank() - 2) * width_of(batch.type));
}

/// `Number` is what the sums are kept in: for integers it is unsigned, so that they wrap.
template <typename Wide, typename Number>
CountedVector<Wide> multiply(const Operation& operation, Addresses addresses) {
  const int64_t rows = operation.output().extent(-2);
  const int64_t columns = operation.output().extent(-1);
  const int64_t k_size = operation.inputs[0].extent(-1);
  CountedVector<Wide> sums(operation.output().size());
  InterruptionPoll poll;
  for (int64_t batch = 0; batch < std::ssize(sums) / (rows * columns); ++batch) {
    const auto left = read_matrix<Wide>(operation.inputs[0], addresses.input<std::byte>(0), batch);
    const auto right = read_matrix<Wide>(operation.inputs[1], addresses.input<std::byte>(1), batch);
    for (int64_t row = 0; row < rows; ++row) {
      Wide* row_sums = sums.data() + (batch * rows + row) * columns;
      for (int64_t k = 0; k < k_size; ++k) {
        poll.count(columns);
        const auto factor = static_cast<Number>(left[row * k_size + k]);
        for (int64_t column = 0; column < columns; ++column) {
          const Number term = factor * static_cast<Number>(right[k * columns + column]);
          row_sums[column] = static_cast<Wide>(static_cast<Number>(row_sums[column]) + term);
        }
      }
    }
  }
  return sums;
}

}  // namespace

double activate(const Epilogue& epilogue, double sum) {
  sum = std::min<double>(std::max<double>(sum, epilogue.low), epilogue.high);
  return epilogue.function ? apply_unary(*epilogue.function, sum) : sum;
}

void finish_sums(const Epilogue& epilogue, const Operation& operation, Addresses addresses,
                 CountedVector<double> sums) {
  InterruptionPoll poll;
  for (const size_t index : {Epilogue::bias, Epilogue::residual}) {
    const CountedVector<double> addend =
        read_all<double>(operation.inputs[index], addresses.input(index));
    for (size_t i = 0; !addend.empty() && i < sums.size(); ++i) {
      poll.count();
      sums[i] += addend[i % addend.size()];
    }
  }
  for (double& sum : sums) {
    poll.count();
    sum = activate(epilogue, sum);
  }
  write_all(operation.output(), addresses.output(), sums);
}

void run(const MatMul& matmul, const Operation& operation, Addresses addresses) {
  if (is_float(operation.output().type)) {
    finish_sums(matmul.epilogue, operation, addresses,
                multiply<double, double>(operation, addresses));
  } else {
    // Only GEMMs of floats have an epilogue.
    write_all(operation.output(), addresses.output(),
              multiply<int64_t, std::uint64_t>(operation, addresses));
  }
}

}  // namespace tenon::reference
