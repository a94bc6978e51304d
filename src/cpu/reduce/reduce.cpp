// Reduce. Where a sum is cut never depends on the number of threads.

#include "cpu/device/native_types.h"
#include "cpu/reduce/rows.h"
#include "cpu/reduce/typed_reduce.h"

namespace tenon::cpu {
namespace {

constexpr int64_t longest_short_row = 12;
constexpr int64_t fan_in = 64;
constexpr int64_t extreme_parts = 16;

/// How many rows each branch of a tree over `rows` rows takes.
int64_t branch_rows(int64_t rows) {
  return rows <= fan_in ? 1 : std::max(fan_in, ceil_div(rows, fan_in));
}

void reduce_branch(const Kernels& kernels, Reduce::Kind kind, Block<const float> input,
                   int64_t rows, int64_t columns, float* output);

/// Combines up to `fan_in` rows at a time, as a tree, so that a long sum stays accurate.
void reduce_columns(const Kernels& kernels, Reduce::Kind kind, Block<const float> input,
                    int64_t rows, int64_t columns, float divisor, float* output) {
  const int64_t span = branch_rows(rows);
  const int64_t parts = ceil_div(rows, span);
  std::vector<float> partial(span == 1 ? 0 : parts * columns);
  std::array<const float*, fan_in> sources{};
  if (span > fan_in) {
    Interruption::check();
  }
  for (int64_t part = 0; part < parts; ++part) {
    sources[part] = input.data + part * span * input.stride;
    if (span > 1) {
      float* result = partial.data() + part * columns;
      reduce_branch(kernels, kind, {sources[part], input.stride},
                    std::min(span, rows - part * span), columns, result);
      sources[part] = result;
    }
  }
  kernels.combine_rows(kind, std::span(sources).first(parts), columns, divisor, output);
}

/// Narrow rows that follow each other are first taken many at a time, as one row that fills its
/// vectors.
void reduce_branch(const Kernels& kernels, Reduce::Kind kind, Block<const float> input,
                   int64_t rows, int64_t columns, float* output) {
  constexpr int64_t together = 16;
  constexpr int64_t widest = 15;
  if (columns > widest || input.stride != columns || rows < 2 * together) {
    return reduce_columns(kernels, kind, input, rows, columns, 1, output);
  }
  std::array<float, 2 * together * widest> partial;
  const int64_t width = together * columns;
  const int64_t rest = rows % together;
  reduce_columns(kernels, kind, {input.data, width}, rows / together, width, 1, partial.data());
  std::copy_n(input.data + (rows - rest) * columns, rest * columns, partial.data() + width);
  reduce_columns(kernels, kind, {partial.data(), columns}, together + rest, columns, 1, output);
}

/// For few, tall slabs: threads share out the branches of the same tree.
Step prepare_tall_reduce(const Machine& machine, Reduce::Kind kind, const Shape& shape,
                         float divisor) {
  const int64_t slabs = shape[0];
  const int64_t rows = shape[1];
  const int64_t columns = shape[2];
  const int64_t span = branch_rows(rows);
  const int64_t parts = ceil_div(rows, span);
  ScratchLayout scratch;
  const auto partial = scratch.take(slabs * parts * columns);
  const auto run = [=, &machine](const Launch& launch) {
    const auto reduce_branches = [&](int64_t begin, int64_t end, int) {
      for (int64_t branch = begin; branch < end; ++branch) {
        const int64_t first = branch % parts * span;
        const float* input =
            launch.addresses.input<float>(0) + (branch / parts * rows + first) * columns;
        reduce_branch(machine.kernels, kind, {input, columns}, std::min(span, rows - first),
                      columns, partial.in(launch) + branch * columns);
      }
    };
    machine.for_ranges(slabs * parts, static_cast<double>(span * columns) / 2, reduce_branches);
    for (int64_t slab = 0; slab < slabs; ++slab) {
      reduce_columns(machine.kernels, kind, {partial.in(launch) + slab * parts * columns, columns},
                     parts, columns, divisor, launch.addresses.output<float>() + slab * columns);
    }
  };
  return {run, scratch.bytes()};
}

/// The least or the largest of one long row, which does not depend on the order. With two kinds,
/// it does the operations of both while each piece is in the L1 cache.
Step prepare_long_extremes(const Machine& machine, std::vector<Reduce::Kind> kinds,
                           int64_t length) {
  const auto run = [=, &machine](const Launch& launch) {
    const auto extreme_of = [&](size_t index, const float* values, int64_t count) {
      return static_cast<float>(machine.kernels.reduce_row(kinds[index], values, count));
    };
    const auto* row = launch.addresses.input<float>(0);
    std::array<std::array<float, extreme_parts>, 2> partial{};
    const auto reduce_parts = [&](int64_t begin, int64_t end, int) {
      constexpr int64_t piece = 4096;
      for (int64_t part = begin; part < end; ++part) {
        const int64_t first = length * part / extreme_parts;
        const int64_t last = length * (part + 1) / extreme_parts;
        const auto seed = read_element<float>(row, first);
        std::array found = {seed, seed};
        for (int64_t start = first; start < last; start += piece) {
          for (size_t index = 0; index < kinds.size(); ++index) {
            const std::array both = {found[index],
                                     extreme_of(index, row + start, std::min(piece, last - start))};
            found[index] = extreme_of(index, both.data(), 2);
          }
        }
        partial[0][part] = found[0];
        partial[1][part] = found[1];
      }
    };
    machine.for_ranges(extreme_parts, static_cast<double>(length) / extreme_parts / 2,
                       reduce_parts);
    for (size_t index = 0; index < kinds.size(); ++index) {
      // The second operation's input and output follow the first's.
      *launch.addresses.output<float>(2 * index) =
          extreme_of(index, partial[index].data(), extreme_parts);
    }
  };
  return {.run = run, .operation_count = kinds.size()};
}

/// Null unless it takes the least or the largest of one long row of float32.
const Reduce* as_long_extreme(const Operation& operation) {
  const auto* reduce = std::get_if<Reduce>(&operation.primitive);
  const bool is_extreme = reduce != nullptr && (reduce->kind == Reduce::Kind::minimum ||
                                                reduce->kind == Reduce::Kind::maximum);
  return is_extreme && operation.output().type == ElementType::float32 &&
                 operation.output().size() == 1 && operation.inputs[0].size() >= 512 * extreme_parts
             ? reduce
             : nullptr;
}

}  // namespace

size_t add_range_step(const Machine& machine, const Region& region, Schedule& schedule) {
  if (region.operations.size() < 2) {
    return 0;
  }
  const PlannedOperation& first = region.operations[0];
  const PlannedOperation& second = region.operations[1];
  const Reduce* one = as_long_extreme(*first.operation);
  const Reduce* other = as_long_extreme(*second.operation);
  if (one == nullptr || other == nullptr || first.places[0] != second.places[0] ||
      first.operation->inputs != second.operation->inputs) {
    return 0;
  }
  schedule.add({reinterpret_cast<std::uintptr_t>(one), reinterpret_cast<std::uintptr_t>(other)},
               [&] {
                 return std::optional(prepare_long_extremes(machine, {one->kind, other->kind},
                                                            first.operation->inputs[0].size()));
               });
  return 2;
}

Step prepare(const Machine& machine, const Reduce& reduce, const Operation& operation) {
  const Layout& input = operation.inputs[0];
  const bool has_short_rows = input.shape[2] == 1 && input.shape[1] <= longest_short_row;
  if (input.type != ElementType::float32 || reduce.kind == Reduce::Kind::product ||
      has_short_rows) {
    return prepare_typed_reduce(machine, reduce, operation);
  }
  const Kernels& kernels = machine.kernels;
  const Reduce::Kind kind = reduce.kind;
  const int64_t outer = operation.inputs[0].shape[0];
  const int64_t length = operation.inputs[0].shape[1];
  const int64_t inner = operation.inputs[0].shape[2];
  const double divisor = kind == Reduce::Kind::mean ? static_cast<double>(length) : 1;
  if (as_long_extreme(operation) != nullptr) {
    return prepare_long_extremes(machine, {kind}, length);
  }
  if (inner == 1) {
    return for_row_ranges(machine, outer, length, 0.25,
                          [=, &kernels](Addresses addresses, int64_t first, int64_t count) {
                            kernels.reduce_rows(kind, addresses.input<float>(0) + first * length,
                                                count, length, divisor,
                                                addresses.output<float>() + first);
                          });
  }
  const int64_t width = std::min<int64_t>(inner, 256);
  const int64_t pieces = ceil_div(inner, width);
  if (outer * pieces < machine.threads && length > 2 * fan_in) {
    return prepare_tall_reduce(machine, kind, operation.inputs[0].shape,
                               static_cast<float>(divisor));
  }
  return for_each_row(machine, outer * pieces, length * width, 0.25,
                      [=, &kernels](Addresses addresses, int64_t task) {
                        const int64_t slab = task / pieces;
                        const int64_t column = task % pieces * width;
                        reduce_columns(
                            kernels, kind,
                            {addresses.input<float>(0) + slab * length * inner + column, inner},
                            length, std::min(width, inner - column), static_cast<float>(divisor),
                            addresses.output<float>() + slab * inner + column);
                      });
}

}  // namespace tenon::cpu
