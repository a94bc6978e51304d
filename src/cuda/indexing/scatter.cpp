// Sorts the axes of a Scatter as scatter_parameters.h explains, and chooses its kernels.

#include <bit>

#include "cuda/device/steps.h"
#include "cuda/driver/stream.h"
#include "cuda/indexing/scatter_parameters.h"
#include "cuda/reduce/sort.h"

namespace tenon::cuda {
namespace {

/// apply_directly has 32 bits for them, but its work grows with their square.
constexpr int64_t few_rivals = 8;
/// A table of winners may be this large, or this many times the number of claims.
constexpr int64_t small_table = 1 << 20;
constexpr int64_t most_slots_per_claim = 16;

/// A Scatter in a type that the kernels know.
struct Problem {
  Scatter scatter;
  ScatterKind kind;
  Layout updates;
  Layout indices;
};

/// The same on elements that are two of `half` each.
void split_elements(Problem& problem, ElementType half) {
  problem.updates.type = half;
  for (int64_t axis = 0; axis < problem.updates.rank(); ++axis) {
    problem.updates.strides[axis] *= 2;
    problem.scatter.strides[axis] *= 2;
  }
  for (Scatter::IndexedAxis& axis : problem.scatter.axes) {
    axis.stride *= 2;
  }
  if (problem.kind == ScatterKind::product) {
    problem.kind = ScatterKind::complex_product;
    return;
  }
  problem.updates.shape.push_back(2);
  problem.updates.strides.push_back(1);
  problem.indices.strides.push_back(0);
  problem.scatter.strides.push_back(1);
}

Problem problem_of(const Scatter& scatter, const Operation& operation) {
  static_assert(static_cast<int>(Scatter::Kind::maximum) == static_cast<int>(ScatterKind::maximum));
  Problem problem{scatter, static_cast<ScatterKind>(scatter.kind), operation.inputs[0],
                  operation.inputs[1]};
  const ElementType type = problem.updates.type;
  if (scatter.kind != Scatter::Kind::replace) {
    if (is_complex(type)) {
      split_elements(problem,
                     type == ElementType::complex64 ? ElementType::float32 : ElementType::float64);
    }
  } else if (size_of(type) > sizeof(std::uint64_t)) {
    split_elements(problem, ElementType::uint64);
  } else {
    problem.updates.type = moved_as(type);
  }
  return problem;
}

/// The arguments of a kernel that visits every update, and the extents without the slices' axes.
std::pair<ScatterArguments, Extents> arguments_of(const Problem& problem) {
  const auto& [scatter, kind, updates, indices] = problem;
  ScatterArguments a{};
  a.extents = extents_of(updates.shape);
  a.rival_updates = 1;
  Shape claims = updates.shape;
  Layout rival_updates{updates.type, updates.shape, updates.strides};
  Layout rival_indices{indices.type, updates.shape, indices.strides};
  int64_t lines = 1;
  int64_t rivals = 1;
  for (int64_t axis = updates.rank() - 1; axis >= 0; --axis) {
    if (scatter.strides[axis] == 0) {
      a.steps[axis].rival = std::exchange(rivals, rivals * updates.shape[axis]);
      continue;
    }
    rival_updates.shape[axis] = 1;
    rival_indices.shape[axis] = 1;
    a.steps[axis] = {updates.strides[axis],
                     indices.strides[axis],
                     scatter.strides[axis],
                     0,
                     0,
                     std::exchange(a.rival_updates, a.rival_updates * updates.shape[axis])};
    if (indices.strides[axis] == 0) {
      claims[axis] = 1;
    } else {
      a.steps[axis].line = std::exchange(lines, lines * updates.shape[axis]);
    }
  }
  merge_axes({&rival_updates, &rival_indices});
  a.rivals = extents_of(rival_updates.shape);
  a.updates = strided(rival_updates.strides);
  a.indices = strided(rival_indices.strides);

  Shape sizes;
  for (const Scatter::IndexedAxis& axis : scatter.axes) {
    sizes.push_back(axis.size);
  }
  a.indexed = extents_of(sizes);
  std::ranges::transform(scatter.axes, a.indexed_strides, &Scatter::IndexedAxis::stride);
  a.index_stride = scatter.index_stride;
  a.kind = kind;
  a.wide_indices = indices.type == ElementType::int64;
  return {a, extents_of(claims)};
}

Shape shape_of_one_rival(const Problem& problem) {
  Shape shape = problem.updates.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = problem.scatter.strides[axis] == 0 ? 1 : shape[axis];
  }
  return shape;
}

/// The hardware has an atomic for it, whose result is the same in any order.
bool commutes(const Problem& problem) {
  return is_integer(problem.updates.type) && width_of(problem.updates.type) >= 4 &&
         (problem.kind == ScatterKind::sum || problem.kind == ScatterKind::minimum ||
          problem.kind == ScatterKind::maximum);
}

ScatterArguments bind(ScatterArguments arguments, const Launch& launch) {
  arguments.updates.data = launch.addresses.inputs[0].pointer();
  arguments.indices.data = launch.addresses.inputs[1].pointer();
  arguments.output = launch.addresses.output();
  arguments.fault = Stream::of(launch).fault_channel(launch);
  return arguments;
}

ScatterArguments visiting(const Extents& extents, ScatterArguments arguments) {
  arguments.extents = extents;
  return arguments;
}

}  // namespace

Step prepare(const Gpu& gpu, const Scatter& scatter, const Operation& operation) {
  const Problem problem = problem_of(scatter, operation);
  const auto [fixed, claims] = arguments_of(problem);
  const auto load = [&](const char* name, const Extents& extents) {
    return Kernel(gpu.device, "cuda/indexing/scatter.cu", problem.updates.type, name,
                  extents.count);
  };
  const int64_t rivals = fixed.rivals.count;
  const int64_t lines = claims.count / rivals;
  // All are loaded, since another shape may need them.
  const Kernel apply_directly = load("apply_directly", fixed.extents);
  const Kernel clear_claims = load("clear_claims", claims);
  const Kernel make_claims = load("make_claims", claims);
  const Kernel apply_winners = load("apply_winners", fixed.extents);
  const Kernel list_slots = load("list_slots", claims);
  const Kernel apply_sorted = load("apply_sorted", fixed.extents);
  const Kernel order_slots = load("order_slots", claims);
  const int64_t totals = rivals / scatter_span * fixed.rival_updates;
  const Kernel total_spans = load("total_spans", extents_of({std::max<int64_t>(totals, 1)}));
  const Kernel apply_atomically = load("apply_atomically", fixed.extents);
  const Sorter sorter(gpu, {}, ElementType::int64, lines, rivals, rivals,
                      std::bit_width(static_cast<std::uint64_t>(fixed.indexed.count) | 1));

  if (commutes(problem)) {
    return {[=](const Launch& launch) { apply_atomically.launch(launch, bind(fixed, launch)); }};
  }
  if (rivals <= few_rivals) {
    return {[=](const Launch& launch) { apply_directly.launch(launch, bind(fixed, launch)); }};
  }
  const int64_t table = lines * fixed.indexed.count;
  if (scatter.kind == Scatter::Kind::replace &&
      table <= std::max<int64_t>(small_table, most_slots_per_claim * claims.count)) {
    const auto run = [=](const Launch& launch) {
      ScatterArguments arguments = bind(fixed, launch);
      arguments.winners = static_cast<unsigned long long*>(launch.scratch.pointer());
      clear_claims.launch(launch, visiting(claims, arguments));
      make_claims.launch(launch, visiting(claims, arguments));
      apply_winners.launch(launch, arguments);
    };
    return {run, table * int64_t{sizeof(Index)}};
  }
  const Extents members = extents_of(shape_of_one_rival(problem));
  const auto run = [=](const Launch& launch) {
    ScatterArguments arguments = bind(fixed, launch);
    arguments.slots = launch.scratch.pointer<Index>();
    arguments.order = arguments.slots + claims.count;
    arguments.sorted_slots = arguments.order + claims.count;
    Index* spans = arguments.sorted_slots + claims.count;
    arguments.span_totals = spans;
    list_slots.launch(launch, visiting(claims, arguments));
    sorter.run(launch, arguments.slots, arguments.order, spans + totals);
    order_slots.launch(launch, visiting(claims, arguments));
    total_spans.launch(launch, visiting(members, arguments));
    apply_sorted.launch(launch, arguments);
  };
  return {run, (3 * claims.count + totals) * int64_t{sizeof(Index)} + sorter.scratch_bytes()};
}

}  // namespace tenon::cuda
