#pragma once

// The steps of a conversion, in their order. Each says what it does where it is defined.

#include "tenon/convert.h"
#include "tools/convert/draft.h"

namespace tenon::conversion {

void flatten(Draft& draft, bool inlines_functions);
void simplify(Draft& draft);
/// A part of simplify(). Returns whether it changed anything.
bool fold_batch_norms(Draft& draft);
/// Does nothing if the model has at least the opset `needed`, which is at most 19.
void require_opset(Draft& draft, int64_t needed);

/// What the steps that change the numbers share. Each adds what it did to the result.
struct Job {
  Draft& draft;
  const ConvertOptions& options;
  Conversion& result;
  /// Where the model will be written.
  std::filesystem::path output;
  int threads = 1;

  bool excludes(const NodeMessage& node) const;
};

void convert_to_half(const Job& job);
void quantize_statically(const Job& job);
void quantize_to_float8(const Job& job);
/// Takes the matmuls and tables that still have floats as their weights.
void quantize_weights(const Job& job);

struct Range {
  float low = 0;
  float high = 0;
};

/// What these values of the main graph span on the calibration inputs, with 0 included.
std::unordered_map<Name, Range> calibrate(const Job& job, const NameSet& values);
/// One of those. It fails unless both ends are finite.
Range finite_range(const std::unordered_map<Name, Range>& ranges, Name value);

}  // namespace tenon::conversion
