#pragma once

// The arguments of scatter.cu. The host and NVRTC both compile this file.
//
// An axis of the updates is of one of three sorts:
//   rivals  It does not move the place in the output, so only along these can updates meet.
//   lines   It moves the place, and the indices change along it.
//   slices  It moves the place, and the indices do not change. Its updates share their fate.
// A slot is a tuple of indices as one number. Two rivals of a line meet if they have one slot.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

/// Those of Scatter::Kind, and then a product of elements that are two neighbouring numbers each.
enum class ScatterKind : unsigned char {
  replace,
  sum,
  mean,
  product,
  minimum,
  maximum,
  complex_product
};

/// A position among the updates, or a step between two. `update` and `index` leave out the part of
/// the rivals' axes, and `target` leaves out the part of the indices.
struct ScatterPlace {
  Index update;
  Index index;
  Index target;
  Index line;
  Index rival;
  /// Counts the updates of one rival.
  Index member;
};

/// So many sorted rivals are a span. A slot that has whole spans takes their totals.
constexpr int scatter_span = 128;

struct ScatterArguments {
  /// The positions that the kernel visits, and a step along each of their axes.
  Extents extents;
  ScatterPlace steps[max_axes];
  /// The rivals' axes, and the operands' strides along them.
  Extents rivals;
  Strided updates;
  Strided indices;
  /// The axes that the indices move along. Their `count` is the number of slots.
  Extents indexed;
  Index indexed_strides[max_axes];
  Index index_stride;
  void* output;
  /// [lines, slots]: the last rival that has each slot.
  unsigned long long* winners;
  /// [lines, rivals]: each rival's slot, and the rivals sorted by it.
  Index* slots;
  Index* order;
  /// The slots in that order.
  Index* sorted_slots;
  /// [spans, the updates of one rival], of 8 bytes: the total of each span that has one slot.
  void* span_totals;
  Index rival_updates;
  FaultChannel fault;
  ScatterKind kind;
  bool wide_indices;
};

}  // namespace tenon::cuda
