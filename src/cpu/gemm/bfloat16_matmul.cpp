// A float32 MatMul whose operands are rounded to bfloat16. Its sums are still float32.

#include <cstring>

#include "cpu/gemm/packing.h"
#include "cpu/gemm/word_gemm.h"
#include "cpu/quantized/requantizer.h"

namespace tenon::cpu {

Weight load_bfloat16_matrix(const Machine& machine, const Matrix& matrix) {
  const Kernels& kernels = machine.kernels;
  const int64_t words = kernels.bfloat16.words_for(matrix.k_size);
  Weight weight = allocate_weight(packed_floats(kernels, words, matrix.columns), bfloat16_words);
  const auto fill = [&](int64_t column, std::int32_t* target) {
    std::vector<float> values(matrix.k_size);
    for (int64_t k = 0; k < matrix.k_size; ++k) {
      const float* source = matrix.data + k * matrix.k_stride + column * matrix.column_stride;
      std::memcpy(&values[k], reinterpret_cast<const std::byte*>(source), sizeof(float));
    }
    kernels.pack_bfloat16(values.data(), matrix.k_size, target, words);
  };
  pack_word_matrix(machine, words, matrix.columns, static_cast<std::int32_t*>(weight.memory.get()),
                   fill);
  return weight;
}

Step prepare_bfloat16(const Machine& machine, const MatMul& matmul, const Operation& operation) {
  const Kernels& kernels = machine.kernels;
  const Layout& left = operation.inputs[0];
  const int64_t k_size = left.shape[1];
  ScratchLayout scratch;
  const WordGemm gemm(machine, kernels.bfloat16, 1, left.shape[0], k_size,
                      operation.output().shape[1], scratch);
  const Requantizer finisher(kernels, {.epilogue = matmul.epilogue}, operation,
                             SumsToFinish::Kind::floats);
  const auto run = [=, &kernels, &left](const Launch& launch) {
    const auto pack = [&](const WordGemm::Rows& rows, Block<std::int32_t> packed) {
      for (int64_t row = 0; row < rows.count; ++row) {
        kernels.pack_bfloat16(
            launch.addresses.input<float>(0) + (rows.first + row) * left.strides[0], k_size,
            packed.data + row * packed.stride, gemm.words());
      }
      return Block<const std::int32_t>{packed.data, packed.stride};
    };
    const auto finish = [&](const WordGemm::Rows& rows, int64_t column, int64_t columns,
                            Block<std::int32_t> sums) {
      finisher.finish(launch, {rows.first, rows.count, column, columns}, sums);
    };
    gemm.run(launch, launch.addresses.input<std::int32_t>(1), pack, finish);
  };
  return {run, scratch.bytes()};
}

}  // namespace tenon::cpu
