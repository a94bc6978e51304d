#pragma once

// What the steps that work row by row share.

#include "cpu/device/steps.h"
#include "primitives/reference.h"

namespace tenon::cpu {

/// A step that calls work(addresses, first row, rows) until it has covered them all.
template <typename Work>
Step for_row_ranges(const Machine& machine, int64_t rows, int64_t length, double cycles_per_element,
                    Work work) {
  return {[=, &machine](const Launch& launch) {
    machine.for_ranges(
        rows, 50 + cycles_per_element * static_cast<double>(length),
        [&](int64_t begin, int64_t end, int) { work(launch.addresses, begin, end - begin); });
  }};
}

/// A step that calls work(addresses, row) for each row.
template <typename Work>
Step for_each_row(const Machine& machine, int64_t rows, int64_t length, double cycles_per_element,
                  Work work) {
  return for_row_ranges(machine, rows, length, cycles_per_element,
                        [=](Addresses addresses, int64_t first, int64_t count) {
                          for (int64_t row = first; row < first + count; ++row) {
                            work(addresses, row);
                          }
                        });
}

/// A step that shares the rows of a reference kernel among the threads.
template <typename RowWise>
Step share_rows(const Machine& machine, const RowWise& primitive, const Operation& operation) {
  const Shape& shape = operation.inputs[0].shape;
  return {[&](const Launch& launch) {
    machine.for_ranges(shape[0], 8 * static_cast<double>(shape[1]),
                       [&](int64_t begin, int64_t end, int) {
                         reference::run_rows(primitive, operation, launch.addresses, begin, end);
                       });
  }};
}

inline void apply_ramp(const Kernels& kernels, float factor, float addend, const float* input,
                       float* output, int64_t count) {
  const Epilogue open;
  kernels.ramp({factor, addend, open.low, open.high}, input, output, count);
}

}  // namespace tenon::cpu
