#pragma once

// The forms that the weights of matmuls and convolutions take on the GPU.

#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// Values of Layout::packing.
enum Packing : std::uint8_t {
  unpacked,
  /// For the tensor cores: [columns or filters, taps, padded_channels()].
  by_column,
  /// A depthwise convolution's filters, as [taps, channels].
  by_tap,
  /// Quantised weights, as pack_on_host() leaves them.
  as_quantized,
};

/// The channels of a group, as the tensor cores' kernels read them.
int64_t padded_channels(ElementType type, int64_t channels);

/// Nothing for any but quantised weights, which the host rearranges.
std::optional<Tensor> pack_on_host(const Tensor& tensor, const WeightUse& use);

struct PackedForm {
  Packing packing;
  /// The tensor, with its axes in their packed order.
  Layout source;
  /// Of the last of them.
  int64_t padded_length;

  bool is_as_stored() const { return source.is_row_major() && padded_length == source.extent(-1); }
  int64_t bytes() const {
    return source.size() / source.extent(-1) * padded_length * width_of(source.type);
  }
};

/// Nothing if the tensor stays as it is.
std::optional<PackedForm> packed_form(const Gpu& gpu, const Tensor& tensor, const WeightUse& use);
/// The same for filters of floats, which are not empty.
std::optional<PackedForm> filter_form(const Gpu& gpu, const Layout& layout, int64_t groups);

/// A step that rearranges its input into its output.
Step prepare_packing(const Gpu& gpu, const PackedForm& form);
/// Does that to a copy of a tensor on the GPU, and waits.
void pack(const Gpu& gpu, const PackedForm& form, Queue& queue, void* source, void* target);

}  // namespace tenon::cuda
