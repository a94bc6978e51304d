#pragma once

// An operation, cut into strips of rows. Its tensors are taken as [images, height, row], and a
// strip is an operation of the same primitive on some rows of one image.

#include "primitives/primitive.h"

namespace tenon::cpu {

struct RowRange {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t count() const { return end - begin; }
};

struct Frame {
  int64_t images = 1;
  int64_t height = 1;

  bool operator==(const Frame&) const = default;
};

class RowCut {
 public:
  struct Operand {
    /// The axis that counts its rows, or -1 for one that every strip reads whole.
    int64_t axis = -1;
    /// How many positions of that axis make a row.
    int64_t per_row = 0;
    int64_t height = 0;
    int64_t image_bytes = 0;
    int64_t row_bytes = 0;
    /// From the start of a row to the end of its last element, or -1 if it reaches backwards.
    int64_t reach = 0;

    bool is_cut() const { return axis >= 0; }
  };

  /// Strips with equal forms are the same operation.
  struct Form {
    int64_t rows = 0;
    int64_t input_rows = 0;
    int64_t pad_begin = 0;

    bool operator==(const Form&) const = default;
  };

  /// False for an operation that has no strips, or whose strips would give other bits.
  static bool is_possible(const Operation& operation);
  /// That of the first input, unless the operation leaves it open, as an element-wise one does.
  static std::optional<Frame> natural_frame(const Operation& operation);
  /// Nothing if the operands do not divide so. `frame` is that of the first input.
  static std::optional<RowCut> of(const Operation& operation, Frame frame);

  const Operation& operation() const { return *operation_; }
  /// The inputs, then the output.
  const std::vector<Operand>& operands() const { return operands_; }
  int64_t height() const { return operands_.back().height; }
  /// True unless each row of the output is made from the same row of the inputs.
  bool slides() const { return along_.size > 1 || along_.stride > 1; }

  /// What these rows of the output need of an operand.
  RowRange rows_of(size_t operand, RowRange output) const;
  Form form_of(RowRange output) const;
  Operation strip(Form form) const;

 private:
  explicit RowCut(const Operation& operation) : operation_(&operation) {}

  const Operation* operation_;
  WindowAxis along_;
  std::vector<Operand> operands_;
};

}  // namespace tenon::cpu
