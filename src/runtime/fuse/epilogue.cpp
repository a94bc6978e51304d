#include "runtime/fuse/epilogue.h"

namespace tenon {
namespace {

/// A kernel repeats the program for each of a thread's many results.
constexpr size_t most_instructions = 32;

bool is_by_column(const Layout& layout) {
  for (int64_t axis = 0; axis < layout.rank() - 1; ++axis) {
    if (layout.shape[axis] > 1 && layout.strides[axis] != 0) {
      return false;
    }
  }
  return layout.extent(-1) == 1 || layout.stride(-1) == 1;
}

Term activated(const Epilogue& epilogue, Term sum) {
  const ElementType wide = is_half(sum.type()) ? ElementType::float32 : sum.type();
  return epilogue.has_activation() ? cast(epilogue.activate(cast(sum, wide)), sum.type()) : sum;
}

}  // namespace

std::optional<PlannedOperation> with_epilogue(const PlannedOperation& gemm, const Map& map) {
  Primitive primitive = gemm.operation->primitive;
  Epilogue* epilogue = epilogue_in(primitive);
  const Access sums = access_of(gemm, gemm.places.size() - 1);
  const auto read = std::ranges::find(map.operands, sums.buffer, &Access::buffer);
  if (epilogue == nullptr || epilogue->program || !map.program || map.counts() ||
      map.program->instructions.size() > most_instructions ||
      map.output().layout.type != sums.layout.type || read->layout.type != sums.layout.type ||
      read->layout.size() != sums.layout.size()) {
    return std::nullopt;
  }
  const std::optional<IndexMap> index_map = IndexMap::find(sums, *read);
  const auto as_output = [&](const Access& operand) -> std::optional<Access> {
    const std::optional<Placed> placed =
        index_map && operand.buffer >= 0 ? index_map->gather_whole(operand) : std::nullopt;
    return placed ? std::optional(Access{*placed, operand.buffer}) : std::nullopt;
  };
  std::vector<Access> operands;
  while (operands.size() < Epilogue::vectors) {
    operands.push_back(access_of(gemm, operands.size()));
  }
  Program program;
  std::vector<Term> terms;
  for (const Access& input : map.inputs()) {
    if (input == *read) {
      terms.push_back(activated(*epilogue, load_input(program, 0, input.layout.type)));
      continue;
    }
    const std::optional<Access> moved = as_output(input);
    if (!moved || input.buffer == sums.buffer) {
      return std::nullopt;
    }
    size_t number = 1;
    if (is_by_column(moved->layout)) {
      number = 2 + operands.size() - Epilogue::vectors;
      operands.push_back(
          {{Layout::row_major(input.layout.type, {sums.layout.extent(-1)}), moved->offset},
           moved->buffer});
    } else if (operands[Epilogue::residual].buffer < 0 && input.layout.type == sums.layout.type) {
      operands[Epilogue::residual] = *moved;
    } else {
      return std::nullopt;
    }
    terms.push_back(load_input(program, number, input.layout.type));
  }
  const std::optional<Access> output = as_output(map.output());
  if (!output) {
    return std::nullopt;
  }
  operands.push_back(*output);
  *epilogue = {.program = std::make_shared<const Program>(
                   finish(inline_program(program, *map.program, terms)))};
  return planned_on(std::move(primitive), operands, gemm.node);
}

}  // namespace tenon
