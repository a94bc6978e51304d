// With a dilation of d, a line is d interleaved ones. Neighbouring tiles belong to them in turn, so
// that they stay close in memory.

#include "cpu/winograd_tiles.h"

namespace tenon::cpu {

WinogradTiles::WinogradTiles(const Kernels& kernels, const Convolution& convolution,
                             const Operation& operation, WinogradForm form)
    : kernels_(kernels),
      window_(convolution.window),
      epilogue_(convolution.epilogue),
      image_(operation.inputs[0]),
      output_(operation.output()),
      form_(form),
      across_(ceil_div(output_.extent(-2), form.size * piece_step()) * piece_step()),
      per_image_(is_line() ? across_ : across_ * ceil_div(output_.shape[1], form.size)) {}

WinogradTiles::Corner WinogradTiles::corner_of(int64_t tile, int64_t per_image) const {
  const int64_t within = tile % per_image;
  if (is_line()) {
    const int64_t phase = within % piece_step();
    return {tile / per_image, 0, (within - phase) * form_.size + phase};
  }
  return {tile / per_image, within / across_ * form_.size, within % across_ * form_.size};
}

void WinogradTiles::transform_input(Addresses addresses, const float* zeros, int64_t input_tile,
                                    float* transformed) const {
  const Corner corner = corner_of(input_tile, per_image_ + extra_inputs());
  const float* image = addresses.input<float>(0) + corner.image * image_.strides[0];
  const int64_t height = is_line() ? 1 : image_.shape[1];
  const int64_t width = image_.extent(-2);
  const int64_t channels = image_.extent(-1);
  const int64_t columns = is_line() ? form_.positions : form_.size + 2;
  const int64_t step = piece_step();
  const int64_t left = corner.x - window_.back().pad_begin;
  std::array<const float*, 36> pixels;
  int64_t y = is_line() ? 0 : corner.y - window_[0].pad_begin;
  for (int64_t next = 0; next < form_.positions; ++y) {
    for (int64_t x = left; x < left + columns * step; x += step) {
      const bool is_inside = y >= 0 && y < height && x >= 0 && x < width;
      pixels[next++] = is_inside ? image + (y * width + x) * channels : zeros;
    }
  }
  kernels_.winograd_input(form_.positions, {pixels.data(), channels, transformed});
}

void WinogradTiles::transform_output(Addresses addresses, int64_t tile,
                                     const float* transformed) const {
  const Corner corner = corner_of(tile, per_image_);
  const int64_t height = is_line() ? 1 : output_.shape[1];
  const int64_t width = output_.extent(-2);
  const int64_t filters = output_.extent(-1);
  const int64_t step = piece_step();
  std::array<int64_t, 16> offsets;
  size_t count = 0;
  for (int64_t y = corner.y; y < corner.y + (is_line() ? 1 : form_.size); ++y) {
    for (int64_t x = corner.x; x < corner.x + form_.size * step; x += step) {
      offsets[count++] =
          y < height && x < width ? ((corner.image * height + y) * width + x) * filters : -1;
    }
  }
  auto* output = addresses.output<float>();
  kernels_.winograd_output(
      form_.positions,
      {transformed, filters, offsets.data(), output, addresses.input<float>(Epilogue::bias),
       addresses.input<float>(Epilogue::residual), epilogue_.low, epilogue_.high});
  for (size_t pixel = 0; epilogue_.function && pixel < count; ++pixel) {
    if (offsets[pixel] >= 0) {
      kernels_.unary(*epilogue_.function, {output + offsets[pixel]}, {output + offsets[pixel]}, 1,
                     filters);
    }
  }
}

}  // namespace tenon::cpu
