#pragma once

// The arguments of scan.cu. The host and NVRTC both compile this file.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

constexpr int scan_total_bytes = 16;
/// How many elements a thread loads at once.
constexpr int scanned_items = 8;

struct ScanArguments {
  const void* input;
  void* output;
  /// [rows, parts, inner], of scan_total_bytes each. It is used only if there are several parts.
  void* part_totals;
  Index rows;
  Index length;
  Index inner;
  Index parts;
  Index part_length;
  /// [rows, parts, inner].
  Extents tasks;
  bool exclusive;
  bool reverse;
};

}  // namespace tenon::cuda
