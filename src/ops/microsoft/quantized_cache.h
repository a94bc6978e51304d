#pragma once

// A KV cache of int8, of FP8, or of two 4-bit values to a uint8. A value is its code times a scale.
// A 4-bit code is stored with 8 added, and the first of two is in the low bits.

#include "ops/framework/lowering.h"

namespace tenon::cached {

/// Whether the attributes k_quant_type and v_quant_type ask for one. Throws if they disagree.
bool is_quantized(const Attributes& attributes);

/// The last size of a cache of this type.
Dim stored_size(ElementType cache, const Dim& head_size);

/// Throws unless the cache's type is one of the three, and the two scales, which are the inputs
/// from `first_scale` on, have one value or one for each channel of each head.
void check_quantized(const Inference& inference, ElementType cache, size_t first_scale,
                     const Dim& channels);

/// The scale broadcasts against the floats in both.
View quantize_rows(Recorder& recorder, const View& rows, const View& scale, ElementType cache);
View dequantize_rows(Recorder& recorder, const View& codes, const View& scale, ElementType type);

/// Writes `rows` into the row-major `cache` itself, at `places` along `axis`. The places broadcast
/// to the rows.
void store_rows(Recorder& recorder, const View& rows, const View& places, int64_t axis,
                const View& cache);

}  // namespace tenon::cached
