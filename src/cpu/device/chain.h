#pragma once

// Neighbouring operations that can run depth-first: a strip of rows goes through them all before
// the next starts. A buffer that only they use becomes a line buffer, which holds a strip and the
// rows that a window shares with the next. A band is the strips that one thread takes in a row.
// Only at its edges is anything computed twice.

#include "cpu/device/row_cut.h"
#include "device/region.h"

namespace tenon::cpu {

struct Chain {
  static constexpr size_t max_links = 12;
  static constexpr int elsewhere = -1;

  struct Link {
    RowCut cut;
    /// For each operand: its line buffer, or `elsewhere`.
    std::vector<int> lines;
    /// And where in a row of that buffer it starts.
    std::vector<int64_t> offsets;
  };

  /// What a walk through a band asks for, in order.
  struct Visitor {
    /// Of a line buffer, `kept` rows move up to its start from the row `from`. It must then hold
    /// `rows`.
    FunctionRef<void(size_t line, int64_t from, int64_t kept, int64_t rows)> slide;
    /// `tops` has the first row that each line buffer holds.
    FunctionRef<void(size_t link, RowRange rows, std::span<const int64_t> tops)> compute;
  };

  /// Nothing unless all of `operations` form one.
  static std::optional<Chain> of(std::span<const PlannedOperation> operations,
                                 std::span<const Region::Buffer> buffers);

  int64_t height() const { return links.back().cut.height(); }
  void walk(int64_t band, const Visitor& visitor) const;

  std::vector<Link> links;
  /// The bytes in a row of each line buffer.
  std::vector<int64_t> row_bytes;
  /// Of all the buffers that those stand for.
  int64_t kept_bytes = 0;
  int64_t images = 1;
  /// Of each image.
  int64_t bands = 1;
  /// In rows of the last output.
  int64_t strip_height = 1;
};

}  // namespace tenon::cpu
