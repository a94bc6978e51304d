#include "cpu/device/strides.h"

#include "cpu/conv/clipped.h"
#include "cpu/gemm/epilogue_program.h"
#include "cpu/gemm/packing.h"

namespace tenon::cpu {
namespace {

constexpr int64_t least_run = 8;

bool has_runs(const Operation& map) {
  const auto lies_in_runs = [](const Layout& input) {
    return !input.is_present() || input.stride(-1) == 0 || input.stride(-1) == 1;
  };
  return map.output().stride(-1) == 1 && map.output().extent(-1) >= least_run &&
         std::ranges::all_of(map.inputs, lies_in_runs);
}

bool transposes_in_vectors(const Operation& copy) {
  const Layout& source = copy.inputs[0];
  const int64_t axis = std::ranges::find(source.strides, 1) - source.strides.begin();
  return copy.output().stride(-1) == 1 && axis < source.rank() &&
         std::min(source.shape[axis], source.extent(-1)) >= least_run;
}

/// It is row-major, but for gaps between its pixels.
bool has_even_pixels(const Layout& image) {
  Layout pixels = image;
  pixels.shape.pop_back();
  pixels.strides.pop_back();
  merge_axes({&pixels});
  return image.is_row_major() || (image.extent(-2) > 1 && image.stride(-1) == 1 &&
                                  pixels.rank() == 1 && image.stride(-2) > image.extent(-1));
}

bool convolves_in_place(const Machine& machine, const Convolution& convolution,
                        const Operation& operation) {
  const Layout& image = operation.inputs[0];
  const Layout& filters = operation.inputs[1];
  const Layout& residual = operation.inputs[Epilogue::residual];
  const Layout& output = operation.output();
  const bool has_whole_vectors =
      output.extent(-1) >= machine.kernels.lanes &&
      !spreads_channels(machine.kernels, filters.shape, convolution.groups);
  return image.type == ElementType::float32 && filters.packing != unpacked &&
         (filters.packing != depthwise || has_whole_vectors ||
          (image.is_row_major() && output.is_row_major())) &&
         has_even_pixels(image) && has_even_pixels(output) &&
         (!residual.is_present() ||
          (has_even_pixels(residual) && pixel_stride_of(residual) == pixel_stride_of(output))) &&
         (!operation.inputs[Epilogue::bias].is_present() ||
          operation.inputs[Epilogue::bias].is_row_major()) &&
         !pays_to_clip(convolution, operation);
}

/// Rows by packed weights. A narrow one would leave its own kernel, and get other bits.
bool multiplies_as_usual(const Machine& machine, const Operation& operation) {
  const Layout& left = operation.inputs[0];
  const Layout& right = operation.inputs[1];
  const Layout& residual = operation.inputs[Epilogue::residual];
  const Layout& bias = operation.inputs[Epilogue::bias];
  return left.type == ElementType::float32 && left.rank() == 2 && left.stride(-1) == 1 &&
         (right.packing == panels || is_half(type_of_panels(right.packing))) &&
         right.extent(-1) > machine.kernels.lanes && operation.output().is_row_major() &&
         (!residual.is_present() || residual.is_row_major()) &&
         (!bias.is_present() || bias.is_row_major());
}

}  // namespace

bool takes_strides(const Machine& machine, const Operation& operation) {
  const Epilogue* epilogue = epilogue_in(operation.primitive);
  if (epilogue != nullptr && epilogue->program &&
      !EpilogueProgram::can_run(machine.kernels, operation)) {
    return false;
  }
  if (std::holds_alternative<MatMul>(operation.primitive)) {
    return multiplies_as_usual(machine, operation);
  }
  if (const auto* convolution = std::get_if<Convolution>(&operation.primitive)) {
    return convolves_in_place(machine, *convolution, operation);
  }
  if (std::holds_alternative<Copy>(operation.primitive)) {
    return has_runs(operation) || transposes_in_vectors(operation);
  }
  return TiledProgram::can_run(operation) && has_runs(operation);
}

}  // namespace tenon::cpu
