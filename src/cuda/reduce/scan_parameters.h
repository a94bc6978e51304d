#pragma once

// The arguments of scan.cu. The host and NVRTC both compile this file.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

/// In the order of Scan::Kind.
enum class ScanKind : unsigned char { sum, product, log_sum_exp };

constexpr int scan_total_bytes = 16;

struct ScanArguments {
  const void* input;
  void* output;
  /// [rows, parts], of scan_total_bytes each. It is used only if there are several parts.
  void* part_totals;
  Index rows;
  Index length;
  Index parts;
  Index part_length;
  /// How many lanes share a part: a power of two.
  int lanes;
  ScanKind kind;
  bool exclusive;
  bool reverse;
};

}  // namespace tenon::cuda
