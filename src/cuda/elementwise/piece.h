#pragma once

// A piece is a map as maps.cuh runs it: small enough for 32 bits, and walked in an order that suits
// the GPU's memory.

#include "cuda/elementwise/map_parameters.h"
#include "cuda/jit/program_source.h"

namespace tenon::cuda {

/// An operand of a piece.
struct PieceOperand {
  Layout layout;
  /// Among the step's addresses. It is -1 for the position.
  int64_t address = -1;
  /// In elements.
  int64_t offset = 0;
};

struct Piece {
  size_t formula;
  std::vector<std::uint64_t> constants;
  /// The loads, the output, and perhaps the position.
  std::vector<PieceOperand> operands;
  size_t output;
  /// If its threads take several rows: each operand's stride from one to the next.
  Shape row_steps{};

  const Shape& shape() const { return operands[0].layout.shape; }

  void merge();
};

/// `first_address` is where its operands start among the step's.
Piece piece_of(const Operation& operation, const Formula& formula, int64_t first_address);

/// Adds the piece, in halves until its sizes and offsets fit the kernel.
void add_in_parts(Piece piece, std::vector<Piece>& pieces);

PieceHead head_of(const Piece& piece, int64_t lanes);

/// The loads that all its rows share, if those are several, and the program is short enough to be
/// repeated for each row.
std::uint64_t held_loads_of(const Piece& piece, const Program& program);

/// Lets its threads take several rows each, if its operands allow.
void take_rows(Piece& piece, const Formula& formula);

}  // namespace tenon::cuda
