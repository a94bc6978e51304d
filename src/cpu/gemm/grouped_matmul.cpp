// A run sorts the rows by the matrix that they chose. Each chosen matrix then takes its rows in one
// GEMM, which reads them where they are, and the results are dealt back to their places.

#include "cpu/device/steps.h"
#include "cpu/gemm/gemm.h"

namespace tenon::cpu {
namespace {

/// For each matrix, the rows of the output that chose it.
CountedVector<CountedVector<int64_t>> members_by_group(std::span<const int64_t> choices,
                                                       int64_t groups) {
  CountedVector<CountedVector<int64_t>> members(groups);
  for (int64_t place = 0; place < std::ssize(choices); ++place) {
    if (choices[place] < 0 || choices[place] >= groups) {
      fail_index(choices[place], groups);
    }
    members[choices[place]].push_back(place);
  }
  return members;
}

}  // namespace

Step prepare(const Machine& machine, const GroupedMatMul& /*primitive*/,
             const Operation& operation) {
  const Layout& stack = operation.inputs[GroupedMatMul::matrices];
  const int64_t k_size = stack.shape[1];
  const int64_t columns = stack.shape[2];
  const int64_t places = operation.output().shape[0];
  const int64_t share = operation.inputs[GroupedMatMul::choices].shape[1];
  ScratchLayout scratch;
  const auto products = scratch.take(places * columns);

  const auto multiply = [=, &machine, &stack](const Launch& launch, int64_t group,
                                              std::span<const int64_t> members) {
    const Addresses addresses = launch.addresses;
    const auto locate_rows = [&](int64_t, int64_t first_row, std::span<const float*> starts) {
      for (const float*& start : starts) {
        start = addresses.input<float>(GroupedMatMul::rows) + members[first_row++] / share * k_size;
      }
    };
    const auto* matrices = addresses.input<float>(GroupedMatMul::matrices);
    const auto pack = [&](const PanelPlace& place, float* panel) {
      const Matrix chosen{matrices + group * stack.strides[0], k_size, columns, stack.strides[1],
                          stack.strides[2]};
      pack_matrix(machine.kernels, place.part_of(chosen), panel);
    };
    const auto* biases = addresses.input<float>(GroupedMatMul::biases);
    GemmOperands operands{.locate_rows = locate_rows,
                          .output = {products.in(launch), columns},
                          .bias = biases == nullptr ? nullptr : biases + group * columns};
    if (stack.packing == unpacked) {
      operands.fill_panel.emplace(pack);
    } else {
      operands.packed = matrices + group * packed_floats(machine.kernels, k_size, columns);
    }
    Gemm(machine, {1, std::ssize(members), columns, {{0, k_size}}}).run(operands);
    for (int64_t row = 0; row < std::ssize(members); ++row) {
      std::copy_n(products.in(launch) + row * columns, columns,
                  addresses.output<float>() + members[row] * columns);
    }
  };

  const auto run = [=, groups = stack.shape[0]](const Launch& launch) {
    const std::span choices(launch.addresses.input<int64_t>(GroupedMatMul::choices), places);
    const CountedVector<CountedVector<int64_t>> members = members_by_group(choices, groups);
    for (int64_t group = 0; group < groups; ++group) {
      if (!members[group].empty()) {
        Interruption::check();
        multiply(launch, group, members[group]);
      }
    }
  };
  return {run, scratch.bytes()};
}

}  // namespace tenon::cpu
