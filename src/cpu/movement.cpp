// Copy and Gather. The reference kernels already move whole runs at once, so these mostly add
// threads.

#include "cpu/steps.h"
#include "primitives/reference.h"

namespace tenon::cpu {
namespace {

template <typename Movement>
Step share_out(const Machine& machine, const Movement& movement, const Operation& operation,
               double cycles_per_element) {
  return {[&machine, &movement, &operation, cycles_per_element](const Launch& launch) {
    machine.for_ranges(operation.output().size(), cycles_per_element,
                       [&](int64_t begin, int64_t end, int) {
                         reference::run_part(movement, operation, launch.addresses, begin, end);
                       });
  }};
}

/// `layout` without its last axis and without `axis`.
Layout outer_axes(Layout layout, int64_t axis) {
  for (Shape* values : {&layout.shape, &layout.strides}) {
    values->pop_back();
    values->erase(values->begin() + axis);
  }
  return layout;
}

/// A copy whose input is contiguous along `axis` and whose output along the last one.
Step prepare_transpose(const Machine& machine, const Operation& operation, int64_t axis) {
  constexpr int64_t piece = 256;
  const Layout& input = operation.inputs[0];
  const Layout& output = operation.output();
  const Layout outer_input = outer_axes(input, axis);
  const Layout outer_output = outer_axes(output, axis);
  const int64_t rows = input.extent(-1);
  const int64_t columns = input.shape[axis];
  const int64_t pieces_across = ceil_div(columns, piece);
  const int64_t pieces = ceil_div(rows, piece) * pieces_across;
  const auto cycles = static_cast<double>(std::min(rows, piece) * std::min(columns, piece));
  return {[=, &machine, &input, &output](const Launch& launch) {
    machine.for_ranges(outer_input.size() * pieces, cycles, [&](int64_t begin, int64_t end, int) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t row = task % pieces / pieces_across * piece;
        const int64_t column = task % pieces_across * piece;
        const float* source = launch.addresses.input<float>(0) +
                              outer_input.offset_at(task / pieces, outer_input.rank());
        float* target = launch.addresses.output<float>() +
                        outer_output.offset_at(task / pieces, outer_output.rank());
        machine.kernels.transpose(
            {source + row * input.stride(-1) + column, input.stride(-1)},
            {target + column * output.strides[axis] + row, output.strides[axis]},
            std::min(piece, rows - row), std::min(piece, columns - column));
      }
    });
  }};
}

}  // namespace

Step prepare(const Machine& machine, const Copy& copy, const Operation& operation) {
  const Layout& input = operation.inputs[0];
  const int64_t contiguous_axis = std::ranges::find(input.strides, 1) - input.strides.begin();
  if (width_of(input.type) == 4 && contiguous_axis < input.rank() - 1 &&
      operation.output().stride(-1) == 1) {
    return prepare_transpose(machine, operation, contiguous_axis);
  }
  return share_out(machine, copy, operation, input.stride(-1) == 1 ? 0.5 : 2);
}

Step prepare(const Machine& machine, const Gather& gather, const Operation& operation) {
  return share_out(machine, gather, operation, operation.inputs[1].stride(-1) == 0 ? 0.5 : 20);
}

}  // namespace tenon::cpu
