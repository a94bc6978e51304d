// The gradient of a convolution's filters. Its sums are few and long, so the pixels are cut into
// splits, whose parts a last kernel adds. windows.cpp has the way by cuBLASLt.

#include <bit>

#include "base/error.h"
#include "cuda/conv/convolution.h"
#include "cuda/conv/depthwise_gradient.h"
#include "cuda/conv/filter_gradient_parameters.h"
#include "cuda/device/steps.h"
#include "cuda/gemm/packing.h"
#include "cuda/indexing/copy_gather.h"
#include "cuda/jit/compiler.h"

namespace tenon::cuda {
namespace {

constexpr std::string_view plain_file = "cuda/conv/filter_gradient.cu";

/// An input whose groups are whole pieces: itself, or a padded copy in the scratch memory.
class PaddedInput {
 public:
  PaddedInput(const Gpu& gpu, const Layout& input, int64_t groups, int64_t& scratch_bytes)
      : length_(padded_channels(input.type, input.extent(-1) / groups)), offset_(scratch_bytes) {
    const int64_t length = input.extent(-1) / groups;
    if (length != length_ || input.alignment < 16) {
      padding_.emplace(gpu, Layout::row_major(input.type, {input.size() / length, length}),
                       length_);
      scratch_bytes += round_up(padding_->output_bytes(), buffer_alignment);
    }
  }

  int length() const { return static_cast<int>(length_); }

  const void* get(const Launch& launch, size_t input) const {
    if (!padding_) {
      return launch.addresses.input(input);
    }
    void* copy = launch.scratch.pointer<std::byte>() + offset_;
    padding_->run(launch, launch.addresses.input(input), copy);
    return copy;
  }

 private:
  int64_t length_;
  int64_t offset_;
  std::optional<Padding> padding_;
};

/// Adds the splits' parts into the output, which `part` lays over one of them.
class PartAdder {
 public:
  PartAdder(const Gpu& gpu, const Layout& part, int64_t length, int splits)
      : arguments_{nullptr,
                   splits,
                   extents_of(part.shape),
                   strided(part.strides),
                   length,
                   block_threads /
                       static_cast<int>(std::bit_floor(std::clamp(splits / 8U, 1U, 32U)))},
        kernel_(gpu.device, plain_file, part.type, "add_filter_parts",
                ceil_div(part.size(), arguments_.column_threads) * block_threads),
        bytes_(part.size() * splits * std::max<int64_t>(width_of(part.type), sizeof(float))) {}

  int64_t bytes() const { return bytes_; }

  void run(const Launch& launch, const void* parts) const {
    AddPartsArguments arguments = arguments_;
    arguments.parts = parts;
    arguments.output.data = launch.addresses.output();
    kernel_.launch(launch, arguments);
  }

 private:
  AddPartsArguments arguments_;
  Kernel kernel_;
  int64_t bytes_;
};

/// Cuts the pixels into at most `wanted` splits, each a multiple of `unit`.
void split_pixels(FilterGradientArguments& a, int64_t wanted, int64_t unit) {
  a.split_pixels =
      static_cast<int>(round_up(ceil_div(a.shape.rows, std::max<int64_t>(wanted, 1)), unit));
  a.splits = static_cast<int>(ceil_div(a.shape.rows, a.split_pixels));
}

Step prepare_tiles(const Gpu& gpu, GemmShape shape, const Operation& operation) {
  constexpr int least_steps = 8;
  const ElementType type = operation.output().type;
  const int width = static_cast<int>(width_of(type));
  const int channels = shape.channels.value;
  int64_t parts_offset = 0;
  const PaddedInput image(gpu, operation.inputs[0], shape.groups, parts_offset);
  const PaddedInput gradient(gpu, operation.inputs[1], shape.groups, parts_offset);
  shape.channels = image.length();
  const int filters = shape.columns <= 64 ? 64 : 128;
  const int64_t tiles = shape.groups * ceil_div(shape.columns, filters) *
                        ceil_div(int64_t{shape.taps} * image.length(), gradient_tile_columns);
  FilterGradientArguments fixed{};
  fixed.shape = shape;
  fixed.group_stride = gradient.length();
  fixed.split_workers = static_cast<int>(tiles);
  split_pixels(fixed,
               gpu.device.multiprocessors() * resident_gradient_threads / (2 * filters) / tiles,
               int64_t{least_steps} * gradient_step_pixels(width));

  const auto piece_bytes = [&](const PaddedInput& input) {
    return input.length() * width % 16 == 0 ? 16 : 8;
  };
  const Kernel kernel(
      gpu.device, filter_gradient_source(type, filters, piece_bytes(gradient), piece_bytes(image)),
      "filter_gradient_tiles",
      Grid{static_cast<int>(tiles * fixed.splits), 2 * filters,
           warp_stages * gradient_stage_bytes(filters)});
  const Layout part{type,
                    {operation.output().shape[0], shape.taps, image.length()},
                    {int64_t{channels} * shape.taps, 1, shape.taps}};
  const PartAdder adder(gpu, part, channels, fixed.splits);
  const auto run = [=](const Launch& launch) {
    FilterGradientArguments a = fixed;
    a.image = image.get(launch, 0);
    a.gradient = gradient.get(launch, 1);
    a.parts = launch.scratch.pointer<std::byte>() + parts_offset;
    kernel.launch(launch, a);
    adder.run(launch, a.parts);
  };
  return {run, parts_offset + adder.bytes()};
}

Step prepare_thin(const Gpu& gpu, const GemmShape& shape, const Operation& operation) {
  constexpr int resident_threads = 1024;
  constexpr int least_pixels = 16;
  const Layout& output = operation.output();
  const int64_t filters = output.shape[0];
  const int64_t channels = shape.channels.value;
  const int64_t workers = output.size();
  FilterGradientArguments fixed{};
  fixed.shape = shape;
  fixed.split_workers = static_cast<int>(workers);
  split_pixels(fixed, gpu.device.multiprocessors() * resident_threads / workers, least_pixels);
  const Kernel kernel(gpu.device, plain_file, output.type, "thin_filter_gradient",
                      workers * fixed.splits);
  const Layout part{
      output.type, {shape.taps, channels, filters}, {1, shape.taps, channels * shape.taps}};
  const PartAdder adder(gpu, part, filters, fixed.splits);
  const auto run = [=](const Launch& launch) {
    FilterGradientArguments a = fixed;
    a.image = launch.addresses.input(0);
    a.gradient = launch.addresses.input(1);
    a.parts = launch.scratch.pointer();
    kernel.launch(launch, a);
    adder.run(launch, a.parts);
  };
  return {run, adder.bytes()};
}

Step prepare_in_strips(const Gpu& gpu, DepthwiseArguments fixed, const Layout& output) {
  constexpr int resident_threads = 512;
  constexpr int least_strips = 4;
  const int64_t workers = int64_t{fixed.channel_groups.value} * fixed.down.size.value;
  const int64_t wanted =
      std::max<int64_t>(gpu.device.multiprocessors() * resident_threads / workers, 1);
  fixed.split_strips =
      static_cast<int>(std::max<int64_t>(ceil_div(fixed.strips, wanted), least_strips));
  fixed.splits = static_cast<int>(ceil_div(fixed.strips, fixed.split_strips));
  const Kernel kernel(
      gpu.device,
      depthwise_gradient_source(output.type, fixed.across.size.value, fixed.across.stride),
      "depthwise_strips",
      Grid{static_cast<int>(ceil_div(workers * fixed.splits, block_threads)), block_threads, 0});
  const int64_t filters = output.shape[0];
  const int64_t taps = output.size() / filters;
  const PartAdder adder(gpu, {output.type, {taps, filters}, {1, taps}}, filters, fixed.splits);
  const auto run = [=](const Launch& launch) {
    DepthwiseArguments a = fixed;
    a.image = launch.addresses.input(0);
    a.second = launch.addresses.input(1);
    a.output = launch.scratch.pointer();
    kernel.launch(launch, a);
    adder.run(launch, a.output);
  };
  return {run, adder.bytes()};
}

bool is_unfolded(const Gpu& gpu, const FilterGradient& primitive, const Operation& operation) {
  const std::optional<PackedForm> form = filter_form(gpu, operation.output(), primitive.groups);
  const bool suits_tiles = form && form->packing == by_column;
  return primitive.groups == 1 && (!suits_tiles || is_pointwise(primitive.window));
}

}  // namespace

std::string filter_gradient_source(ElementType type, int filters, int gradient_piece_bytes,
                                   int image_piece_bytes) {
  return fmt::format("#define FILTERS {}\n#define GRADIENT_PIECE {}\n#define IMAGE_PIECE {}\n{}",
                     filters, gradient_piece_bytes, image_piece_bytes,
                     module_source("cuda/conv/filter_gradient_tiles.cu", type));
}

bool has_kernel(const Gpu& gpu, const FilterGradient& primitive, const Operation& operation) {
  return is_unfolded(gpu, primitive, operation) ||
         (primitive.window.size() <= max_gemm_axes &&
          operation.output().size() <= max_small_count / 2);
}

Step prepare(const Gpu& gpu, const FilterGradient& primitive, const Operation& operation) {
  const std::optional<PackedForm> form = filter_form(gpu, operation.output(), primitive.groups);
  if (is_unfolded(gpu, primitive, operation)) {
    return prepare_unfolded_gradient(gpu, primitive.window, operation);
  }
  const Layout& image = operation.inputs[0];
  if (form && form->packing == by_tap) {
    if (const std::optional<DepthwiseArguments> strips =
            in_strips(primitive.window, image, operation.inputs[1])) {
      return prepare_in_strips(gpu, *strips, operation.output());
    }
  }
  const GemmShape shape = gemm_shape(primitive.window, primitive.groups, image, operation.inputs[1],
                                     image.extent(-1) / primitive.groups);
  // Such thin groups would leave the tensor cores almost empty.
  const bool is_thin = shape.groups > 1 && int64_t{shape.channels.value} * shape.columns < 16;
  return form && form->packing == by_column && !is_thin ? prepare_tiles(gpu, shape, operation)
                                                        : prepare_thin(gpu, shape, operation);
}

}  // namespace tenon::cuda
