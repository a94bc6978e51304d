#include "cuda/elementwise/piece.h"

#include <bit>
#include <numeric>

namespace tenon::cuda {
namespace {

/// The kernel counts a little past a piece's end, in 32 bits.
constexpr int64_t most_reach = int64_t{1} << 30;

/// An element of 16 bytes is copied as two words.
Layout in_words(Layout layout) {
  if (width_of(layout.type) == 16) {
    layout.type = ElementType::uint64;
    std::ranges::for_each(layout.strides, [](int64_t& stride) { stride *= 2; });
    layout.shape.push_back(2);
    layout.strides.push_back(1);
  }
  return layout;
}

/// Puts a short run of `inner` innermost, and `across` around that, so that an operand that is
/// contiguous along either uses whole sectors of memory.
void walk_in_tiles(Piece& piece, int64_t inner, int64_t across, int64_t run) {
  for (PieceOperand& operand : piece.operands) {
    Layout& layout = operand.layout;
    const Layout old = layout;
    layout.shape[inner] /= run;
    layout.strides[inner] *= run;
    layout.shape[across] = 1;
    layout.shape.insert(layout.shape.end(), {old.shape[across], run});
    layout.strides.insert(layout.strides.end(), {old.strides[across], old.strides[inner]});
  }
  piece.merge();
}

/// For a piece that transposes: its largest operands are contiguous along different axes.
void tile_if_transposed(Piece& piece, int64_t lanes) {
  const int64_t last = std::ssize(piece.shape()) - 1;
  for (const PieceOperand& operand : piece.operands) {
    const Shape& strides = operand.layout.strides;
    const int64_t axis = std::ranges::find(strides, 1) - strides.begin();
    if (axis >= last || std::abs(strides[last]) < lanes || piece.shape()[last] < lanes ||
        last + 1 >= max_axes) {
      continue;
    }
    for (const int64_t run : {4 * lanes, 2 * lanes, lanes}) {
      for (const auto& [inner, across] : {std::pair(last, axis), std::pair(axis, last)}) {
        if (piece.shape()[inner] % run == 0) {
          walk_in_tiles(piece, inner, across, run);
          return;
        }
      }
    }
  }
}

/// Whether its runs of lanes are contiguous, and start on whole words.
bool has_aligned_runs(const PieceOperand& operand, int64_t lanes) {
  const Layout& layout = operand.layout;
  const int64_t width = width_of(layout.type);
  int64_t steps = layout.alignment | operand.offset * width;
  for (int64_t axis = 0; axis < layout.rank() - 1; ++axis) {
    steps |= layout.strides[axis] * width;
  }
  return layout.stride(-1) == 1 && steps % std::min<int64_t>(lanes * width, 16) == 0;
}

}  // namespace

void Piece::merge() {
  std::vector<Layout*> layouts;
  layouts.reserve(operands.size());
  for (PieceOperand& operand : operands) {
    layouts.push_back(&operand.layout);
  }
  merge_axes(layouts);
}

Piece piece_of(const Operation& operation, const Formula& formula, int64_t first_address) {
  Piece piece{0, formula.constants, {}, formula.loads.size()};
  const auto add = [&](size_t operand) {
    piece.operands.push_back(
        {in_words(operation.operand(operand)), first_address + static_cast<int64_t>(operand)});
  };
  std::ranges::for_each(formula.loads, add);
  add(operation.inputs.size());
  const auto* elementwise = std::get_if<Elementwise>(&operation.primitive);
  if (elementwise != nullptr && elementwise->program->reads_position()) {
    piece.operands.push_back({Layout::row_major(ElementType::int64, operation.output().shape)});
  }
  piece.merge();
  require_few_axes(piece.shape());
  tile_if_transposed(piece, formula.lanes);
  return piece;
}

void add_in_parts(Piece piece, std::vector<Piece>& pieces) {
  const Shape shape = piece.shape();
  int64_t widest =
      std::ranges::find_if(shape, [](int64_t size) { return size > 1; }) - shape.begin();
  bool fits = element_count(shape) <= most_reach;
  for (const PieceOperand& operand : piece.operands) {
    Shape reaches = shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      reaches[axis] = (shape[axis] - 1) * std::abs(operand.layout.strides[axis]);
    }
    if (std::accumulate(reaches.begin(), reaches.end(), int64_t{0}) > most_reach) {
      widest = std::ranges::max_element(reaches) - reaches.begin();
      fits = false;
    }
  }
  if (fits) {
    piece.merge();
    pieces.push_back(std::move(piece));
    return;
  }
  const int64_t half = shape[widest] / 2;
  Piece rest = piece;
  for (size_t index = 0; index < piece.operands.size(); ++index) {
    piece.operands[index].layout.shape[widest] = half;
    rest.operands[index].layout.shape[widest] -= half;
    rest.operands[index].offset += half * rest.operands[index].layout.strides[widest];
  }
  add_in_parts(std::move(piece), pieces);
  add_in_parts(std::move(rest), pieces);
}

PieceHead head_of(const Piece& piece, int64_t lanes) {
  const PieceOperand& output = piece.operands[piece.output];
  const Layout& layout = output.layout;
  // Where neighbouring results share sectors of memory, neighbouring threads should store them.
  const bool is_wide = (has_aligned_runs(output, lanes) || std::abs(layout.stride(-1)) >= lanes) &&
                       (layout.rank() == 1 || layout.extent(-1) % lanes == 0);
  const auto is_aligned = [&](const PieceOperand& load) {
    return load.layout.stride(-1) == 0 || has_aligned_runs(load, lanes);
  };
  return {static_cast<int>(layout.size()),
          is_wide ? static_cast<int>(layout.size() / lanes * lanes) : 0,
          static_cast<int>(layout.rank()),
          static_cast<int>(piece.formula),
          std::ranges::all_of(std::span(piece.operands).first(piece.output), is_aligned),
          !piece.row_steps.empty()};
}

std::uint64_t held_loads_of(const Piece& piece, const Program& program) {
  constexpr size_t most_instructions = 32;
  constexpr int most_varying = 3;
  std::uint64_t held = 0;
  for (size_t load = 0; piece.shape().size() > 1 && load < piece.output; ++load) {
    held |= std::uint64_t{piece.operands[load].layout.stride(-2) == 0} << load;
  }
  const bool pays = std::popcount(held) > 1 &&
                    std::cmp_less_equal(piece.output, std::popcount(held) + most_varying) &&
                    program.instructions.size() <= most_instructions && !program.reads_position();
  return pays ? held : 0;
}

void take_rows(Piece& piece, const Formula& formula) {
  const PieceHead head = head_of(piece, formula.lanes);
  if (head.rank < 2 || !head.is_aligned || head.wide_count != head.count ||
      !has_aligned_runs(piece.operands[piece.output], formula.lanes) ||
      piece.operands[0].layout.extent(-2) % held_rows != 0) {
    return;
  }
  for (size_t load = 0; load < piece.output; ++load) {
    if ((formula.held >> load & 1) != 0 && piece.operands[load].layout.stride(-2) != 0) {
      return;
    }
  }
  for (PieceOperand& operand : piece.operands) {
    piece.row_steps.push_back(operand.layout.stride(-2));
    operand.layout.shape[head.rank - 2] /= held_rows;
    operand.layout.strides[head.rank - 2] *= held_rows;
  }
}

}  // namespace tenon::cuda
