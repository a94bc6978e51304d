#pragma once

// The loops of one kind of reduction, for one element type. Totals have total_type().

#include "cpu/device/machine.h"

namespace tenon::cpu {

class Combiner {
 public:
  Combiner(const Kernels& kernels, Reduce::Kind kind, ElementType type);

  bool is_possible() const { return fold_ != nullptr; }
  int64_t width() const { return width_; }
  int64_t total_width() const { return total_width_; }
  /// The one that goes on from this one's totals.
  Combiner of_totals() const { return {*kernels_, kind_, total_type_}; }

  /// A total for each of some rows that follow each other.
  void fold(const void* input, int64_t rows, int64_t length, void* totals) const;
  /// A total for each column, in the order of the rows. `spare` holds as many totals.
  void add_rows(Block<const std::byte> input, int64_t rows, int64_t columns, bool starts,
                void* totals, void* spare) const;
  /// Combines rows of totals into the first, by halves.
  void fold_totals(std::byte* totals, int64_t rows, int64_t columns) const;
  /// Makes results of `type` from the totals of `length` elements each, which it may overwrite.
  void finish(void* totals, int64_t count, int64_t length, ElementType type, void* output,
              void* spare) const;

 private:
  const Kernels* kernels_;
  Reduce::Kind kind_;
  ElementType total_type_;
  int64_t width_;
  int64_t total_width_;
  /// It has RowKernels' loops, which keep totals in registers.
  bool is_plain_float_;
  Fold fold_;
  Loop combine_;
  /// Null where the two types are one.
  Loop widen_;
};

}  // namespace tenon::cpu
