// A run sorts the rows by the matrix that they chose. Each chosen matrix then takes its rows in one
// GEMM, which reads them where they are, and the results are dealt back to their places.

#include "cpu/device/steps.h"
#include "cpu/gemm/gemm.h"
#include "cpu/gemm/packing.h"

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

/// Calls multiply(launch, group, members) for each matrix that some rows chose.
template <typename Multiply>
Step for_each_group(const Operation& operation, int64_t scratch_bytes, Multiply multiply) {
  const int64_t groups = operation.inputs[GroupedMatMul::matrices].shape[0];
  const int64_t places = operation.output().shape[0];
  const auto run = [=](const Launch& launch) {
    const std::span choices(launch.addresses.input<int64_t>(GroupedMatMul::choices), places);
    const CountedVector<CountedVector<int64_t>> members = members_by_group(choices, groups);
    for (int64_t group = 0; group < groups; ++group) {
      if (!members[group].empty()) {
        Interruption::check();
        multiply(launch, group, members[group]);
      }
    }
  };
  return {run, scratch_bytes};
}

void deal_back(const float* products, int64_t columns, std::span<const int64_t> members,
               float* output) {
  for (const int64_t member : members) {
    std::copy_n(products, columns, output + member * columns);
    products += columns;
  }
}

/// Each matrix runs as a BlockMatMul of its own, on a copy of its rows.
Step prepare_blocks(const Machine& machine, const BlockMatMul& format, const Operation& operation) {
  const Layout& stack = operation.inputs[GroupedMatMul::matrices];
  const int64_t columns = stack.shape[1];
  const int64_t places = operation.output().shape[0];
  const int64_t share = operation.inputs[GroupedMatMul::choices].shape[1];
  const auto step_for = [=, &machine, &format, &stack](int64_t rows) {
    Operation single{format,
                     {{}, Layout::row_major(stack.type, {columns, stack.shape[2]})},
                     {Layout::row_major(ElementType::float32, {rows, columns})}};
    single.inputs[1].packing = stack.packing;
    return prepare(machine, format, single);
  };
  ScratchLayout scratch;
  const auto gathered = scratch.take(checked_multiply(places, format.k_size));
  const auto products = scratch.take(places * columns);
  const int64_t own_bytes = scratch.bytes();
  const int64_t inner_bytes = std::max(step_for(1).scratch_bytes, step_for(places).scratch_bytes);
  const auto multiply = [=, &machine, &format, &operation](const Launch& launch, int64_t group,
                                                           std::span<const int64_t> members) {
    const Addresses addresses = launch.addresses;
    for (int64_t row = 0; row < std::ssize(members); ++row) {
      std::copy_n(
          addresses.input<float>(GroupedMatMul::rows) + members[row] / share * format.k_size,
          format.k_size, gathered.in(launch) + row * format.k_size);
    }
    const auto part_of = [&](size_t input, int64_t words) {
      const Address& all = addresses.inputs[input];
      return all.buffer == nullptr ? all
                                   : all + group * words * static_cast<int64_t>(sizeof(float));
    };
    const auto packed_part = [&](size_t input) {
      const Layout& layout = operation.inputs[input];
      return layout.is_present()
                 ? part_of(input, packed_floats(machine.kernels, layout.shape[2], columns))
                 : Address();
    };
    const std::array inputs = {Address{gathered.in(launch)},
                               packed_part(GroupedMatMul::matrices),
                               part_of(GroupedMatMul::biases, columns),
                               Address(),
                               packed_part(BlockMatMul::scales),
                               packed_part(BlockMatMul::zeros)};
    const Address output{products.in(launch)};
    step_for(std::ssize(members))
        .run({{inputs.data(), &output}, launch.scratch + own_bytes, launch.queue, launch.origin});
    deal_back(products.in(launch), columns, members, addresses.output<float>());
  };
  return for_each_group(operation, own_bytes + inner_bytes, multiply);
}

}  // namespace

Step prepare(const Machine& machine, const GroupedMatMul& grouped, const Operation& operation) {
  if (grouped.blocks) {
    const bool is_packed = operation.inputs[GroupedMatMul::matrices].packing != unpacked;
    return is_packed ? prepare_blocks(machine, *grouped.blocks, operation)
                     : reference_step(operation);
  }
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
    deal_back(products.in(launch), columns, members, addresses.output<float>());
  };
  return for_each_group(operation, scratch.bytes(), multiply);
}

}  // namespace tenon::cpu
