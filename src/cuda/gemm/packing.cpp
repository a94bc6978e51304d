#include "cuda/gemm/packing.h"

#include "cuda/device/steps.h"
#include "cuda/gemm/thin_gemm.h"
#include "cuda/indexing/copy_gather.h"
#include "cuda/quantized/quantized.h"

namespace tenon::cuda {
namespace {

/// A thin matrix has a kernel of Tenon's own, and so has any on Hopper whose rows are whole pieces.
std::optional<PackedForm> matrix_form(const Gpu& gpu, const Tensor& tensor, bool is_transposed) {
  Layout source = Layout::row_major(tensor.type(), tensor.shape());
  if (!is_transposed) {
    std::swap(source.shape[0], source.shape[1]);
    std::swap(source.strides[0], source.strides[1]);
  }
  const int64_t piece = 16 / width_of(tensor.type());
  const bool suits_tma =
      gpu.capability == 90 && source.shape[0] % piece == 0 && source.shape[1] % piece == 0;
  const auto size = [&](size_t axis) { return static_cast<int>(source.shape[axis]); };
  const bool suits_thin =
      source.size() < 1 << 30 && is_thin(gpu, tensor.type(), {1, size(0), size(1), 1, 1, {}});
  if (!has_tensor_cores_for(gpu, tensor.type()) || (!suits_tma && !suits_thin)) {
    return std::nullopt;
  }
  return PackedForm{by_column, source, source.shape[1]};
}

}  // namespace

std::optional<PackedForm> filter_form(const Gpu& gpu, const Layout& layout, int64_t groups) {
  const ElementType type = layout.type;
  const int64_t filters = layout.shape[0];
  const int64_t channels = layout.shape[1];
  const int64_t taps = layout.size() / filters / channels;
  if (channels == 1 && groups == filters) {
    return PackedForm{by_tap, {type, {taps, filters}, {1, taps}}, filters};
  }
  if (!has_tensor_cores_for(gpu, type) || layout.rank() > 2 + max_gemm_axes) {
    return std::nullopt;
  }
  return PackedForm{by_column,
                    {type, {filters, taps, channels}, {taps * channels, 1, taps}},
                    padded_channels(type, channels)};
}

int64_t padded_channels(ElementType type, int64_t channels) {
  const int64_t small_piece = padded_piece_bytes / width_of(type);
  return channels <= small_piece ? small_piece : round_up(channels, 2 * small_piece);
}

std::optional<Tensor> pack_on_host(const Tensor& tensor, const WeightUse& use) {
  switch (use.kind) {
    case WeightUse::Kind::block_quants:
      return pack_block_weights(tensor);
    case WeightUse::Kind::quantized_filter:
      return pack_quant_filters(tensor, use.groups);
    default:
      return std::nullopt;
  }
}

std::optional<PackedForm> packed_form(const Gpu& gpu, const Tensor& tensor, const WeightUse& use) {
  if (tensor.size() == 0 || !is_float(tensor.type())) {
    return std::nullopt;
  }
  if (use.kind == WeightUse::Kind::filter) {
    return filter_form(gpu, Layout::row_major(tensor.type(), tensor.shape()), use.groups);
  }
  // Only a MatMul's matrix may be rounded.
  return use.may_round
             ? matrix_form(gpu, tensor, use.kind == WeightUse::Kind::transposed_right_matrix)
             : std::nullopt;
}

Step prepare_packing(const Gpu& gpu, const PackedForm& form) {
  if (form.padded_length != form.source.extent(-1)) {
    return {[padding = Padding(gpu, form.source, form.padded_length)](const Launch& launch) {
      padding.run(launch, launch.addresses.input(0), launch.addresses.output());
    }};
  }
  return prepare(gpu, Copy{},
                 {Copy{}, {form.source}, {Layout::row_major(form.source.type, form.source.shape)}});
}

void pack(const Gpu& gpu, const PackedForm& form, Queue& queue, void* source, void* target) {
  const PhysicalDevice::Scope scope(gpu.device);
  const std::array<Address, 2> addresses = {{{source}, {target}}};
  prepare_packing(gpu, form).run({{addresses.data(), &addresses[1]}, {}, queue, nullptr});
  queue.finish();
}

}  // namespace tenon::cuda
