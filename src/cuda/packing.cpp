#include "cuda/packing.h"

#include "cuda/kernels/product_parameters.h"
#include "cuda/movement.h"
#include "cuda/steps.h"

namespace tenon::cuda {
namespace {

bool has_tensor_cores_for(const Gpu& gpu, ElementType type) {
  return gpu.capability >= 80 && (is_half(type) || (type == ElementType::float32 && gpu.use_tf32));
}

/// Only Hopper has a matmul of Tenon's own, and its copy engine needs rows of whole pieces.
std::optional<PackedForm> matrix_form(const Gpu& gpu, const Tensor& tensor, bool is_transposed) {
  Layout source = Layout::row_major(tensor.type(), tensor.shape());
  if (!is_transposed) {
    std::swap(source.shape[0], source.shape[1]);
    std::swap(source.strides[0], source.strides[1]);
  }
  const int64_t piece = 16 / width_of(tensor.type());
  if (gpu.capability != 90 || !has_tensor_cores_for(gpu, tensor.type()) ||
      source.shape[0] % piece != 0 || source.shape[1] % piece != 0) {
    return std::nullopt;
  }
  return PackedForm{by_column, source, source.shape[1]};
}

std::optional<PackedForm> filter_form(const Gpu& gpu, const Tensor& tensor, int64_t groups) {
  const ElementType type = tensor.type();
  const int64_t filters = tensor.shape()[0];
  const int64_t channels = tensor.shape()[1];
  const int64_t taps = tensor.size() / filters / channels;
  if (channels == 1 && groups == filters) {
    return PackedForm{by_tap, {type, {taps, filters}, {1, taps}}, filters};
  }
  // Such thin groups would leave the tensor cores almost empty.
  const bool is_thin = groups > 1 && channels * (filters / groups) < 16;
  if (!has_tensor_cores_for(gpu, type) || is_thin ||
      std::ssize(tensor.shape()) > 2 + max_product_axes) {
    return std::nullopt;
  }
  return PackedForm{by_column,
                    {type, {filters, taps, channels}, {taps * channels, 1, taps}},
                    padded_channels(type, channels)};
}

}  // namespace

int64_t padded_channels(ElementType type, int64_t channels) {
  const int64_t small_piece = padded_piece_bytes / width_of(type);
  return channels <= small_piece ? small_piece : round_up(channels, 2 * small_piece);
}

std::optional<PackedForm> packed_form(const Gpu& gpu, const Tensor& tensor, const WeightUse& use) {
  if (tensor.size() == 0 || !is_float(tensor.type())) {
    return std::nullopt;
  }
  if (use.kind == WeightUse::Kind::filter) {
    return filter_form(gpu, tensor, use.groups);
  }
  // Only a MatMul's matrix may be rounded.
  return use.may_round
             ? matrix_form(gpu, tensor, use.kind == WeightUse::Kind::transposed_right_matrix)
             : std::nullopt;
}

void pack(const Gpu& gpu, const PackedForm& form, Queue& queue, void* source, void* target) {
  const Card::Scope scope(gpu.card);
  const Launch launch{{&source, &target}, nullptr, queue, nullptr};
  if (form.padded_length == form.source.extent(-1)) {
    const Operation copy{
        Copy{}, {form.source}, {Layout::row_major(form.source.type, form.source.shape)}};
    prepare(gpu, Copy{}, copy).run(launch);
  } else {
    Padding(gpu, form.source, form.padded_length).run(launch, source, target);
  }
  queue.finish();
}

}  // namespace tenon::cuda
