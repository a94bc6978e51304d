#include "cpu/gemm/epilogue_program.h"

namespace tenon::cpu {
namespace {

constexpr int64_t most_scratch_bytes = 24 * 1024;

/// Over all the memory that an output may span, so that a position is an offset.
Operation as_map(std::shared_ptr<const Program> program) {
  const Layout flat = Layout::row_major(ElementType::float32, {int64_t{1} << 48});
  return {Elementwise{std::move(program)}, {flat, flat}, {flat}};
}

}  // namespace

struct EpilogueProgram::Prepared {
  Prepared(const Kernels& kernels, const Epilogue& epilogue)
      : map(as_map(epilogue.program)),
        program(kernels, map),
        ramp(program.as_ramp()),
        apply_ramp(kernels.ramp) {}

  Operation map;
  TiledProgram program;
  /// A lone ramp is spared the interpreter, which short rows would feel.
  std::optional<Ramp> ramp;
  decltype(Kernels::ramp) apply_ramp;
};

bool EpilogueProgram::can_run(const Kernels& kernels, const Operation& operation) {
  const Operation map = as_map(epilogue_in(operation.primitive)->program);
  return operation.inputs.size() == Epilogue::vectors && TiledProgram::can_run(map) &&
         TiledProgram(kernels, map).scratch_bytes() <= most_scratch_bytes;
}

EpilogueProgram::EpilogueProgram(const Kernels& kernels, const Epilogue& epilogue) {
  if (epilogue.program) {
    prepared_ = std::make_shared<const Prepared>(kernels, epilogue);
    reads_residual_ = std::ranges::any_of(
        epilogue.program->instructions,
        [](const Instruction& each) { return each.opcode == Opcode::input && each.integer == 1; });
  }
}

void EpilogueProgram::use(Addresses addresses,
                          FunctionRef<void(TiledProgram::Compute)> work) const {
  if (prepared_ && prepared_->ramp) {
    work([&](int64_t, int64_t count, void* sums) {
      prepared_->apply_ramp(*prepared_->ramp, static_cast<float*>(sums), static_cast<float*>(sums),
                            count);
    });
  } else if (prepared_) {
    alignas(64) std::array<std::byte, most_scratch_bytes> scratch;
    const std::array inputs = {addresses.outputs[0], addresses.inputs[Epilogue::residual]};
    prepared_->program.use({inputs.data()}, scratch.data(), work);
  }
}

void EpilogueProgram::run(Addresses addresses, int64_t offset, int64_t stride, int64_t rows,
                          int64_t columns) const {
  use(addresses, [&](TiledProgram::Compute compute) {
    const int64_t together = stride == columns ? rows : 1;
    for (int64_t row = 0; row < rows; row += together, offset += stride) {
      compute(offset, together * columns, addresses.output<float>() + offset);
    }
  });
}

void EpilogueProgram::run(Addresses addresses, std::span<const int64_t> pixels, int64_t stride,
                          int64_t columns) const {
  use(addresses, [&](TiledProgram::Compute compute) {
    for (size_t first = 0, end = 1; first < pixels.size(); first = end++) {
      if (pixels[first] < 0) {
        continue;
      }
      while (stride == columns && end < pixels.size() && pixels[end] == pixels[end - 1] + 1) {
        ++end;
      }
      const int64_t offset = pixels[first] * stride;
      compute(offset, static_cast<int64_t>(end - first) * columns,
              addresses.output<float>() + offset);
    }
  });
}

}  // namespace tenon::cpu
