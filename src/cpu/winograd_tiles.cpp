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
      groups_(convolution.groups),
      across_(ceil_div(output_.extent(-2), form.size * piece_step()) * piece_step()),
      per_image_(is_line() ? across_ : across_ * ceil_div(output_.shape[1], form.size)) {}

WinogradTiles::Corner WinogradTiles::corner_among(int64_t tile, int64_t per_image) const {
  const int64_t within = tile % per_image;
  if (is_line()) {
    const int64_t phase = within % piece_step();
    return {tile / per_image, 0, (within - phase) * form_.size + phase};
  }
  return {tile / per_image, within / across_ * form_.size, within % across_ * form_.size};
}

bool WinogradTiles::qualifies(Addresses addresses, const WinogradGuard& guard,
                              Corner corner) const {
  const float* first = addresses.input<float>(0) + corner.image * image_.strides[0];
  const auto along = [&](size_t axis, int64_t start, int64_t pixels) {
    const WindowAxis& window = window_[axis];
    const int64_t step = window.dilation;
    // Most tiles lie wholly inside, and need no division.
    const auto steps_within = [&](int64_t distance, int64_t most) {
      return distance > (most - 1) * step ? most : distance <= 0 ? 0 : ceil_div(distance, step);
    };
    const int64_t origin = start - window.pad_begin;
    const int64_t begin = steps_within(-origin, pixels);
    first += (origin + begin * step) * image_.strides[axis + 1];
    return TileWindows::Axis{begin, steps_within(image_.shape[axis + 1] - origin, pixels),
                             step * image_.strides[axis + 1], window.size,
                             steps_within(output_.shape[axis + 1] - start, form_.size)};
  };
  const int64_t side =
      is_line() ? form_.positions + (form_.pieces - 1) * form_.size : form_.size + 2;
  const TileWindows::Axis down =
      is_line() ? TileWindows::Axis{0, 1, 0, 1, 1} : along(0, corner.y, side);
  const TileWindows::Axis across = along(window_.size() - 1, corner.x, side);
  const int64_t channels = image_.extent(-1) / groups_;
  for (int64_t start = 0; start < image_.extent(-1); start += channels) {
    if (!guard.admits(
            kernels_.measure_tile({first + start, down, across, channels,
                                   guard.mass_scales() + start, guard.peak_scales() + start}))) {
      return false;
    }
  }
  return true;
}

void WinogradTiles::transform_input(Addresses addresses, const float* zeros, int64_t input_tile,
                                    float* transformed) const {
  const Corner corner = corner_among(input_tile, per_image_ + extra_inputs());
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

std::array<int64_t, 16> WinogradTiles::output_pixels(Corner corner) const {
  const int64_t height = is_line() ? 1 : output_.shape[1];
  const int64_t width = output_.extent(-2);
  const int64_t step = piece_step();
  std::array<int64_t, 16> pixels;
  pixels.fill(-1);
  size_t count = 0;
  for (int64_t y = corner.y; y < corner.y + (is_line() ? 1 : form_.size); ++y) {
    for (int64_t x = corner.x; x < corner.x + form_.size * step; x += step) {
      pixels[count++] = y < height && x < width ? (corner.image * height + y) * width + x : -1;
    }
  }
  return pixels;
}

void WinogradTiles::transform_output(Addresses addresses, Corner corner,
                                     const float* transformed) const {
  const int64_t filters = output_.extent(-1);
  const std::array<int64_t, 16> pixels = output_pixels(corner);
  auto* output = addresses.output<float>();
  kernels_.winograd_output(
      form_.positions,
      {transformed, filters, pixels.data(), output, addresses.input<float>(Epilogue::bias),
       addresses.input<float>(Epilogue::residual), epilogue_.low, epilogue_.high});
  for (size_t index = 0; epilogue_.function && index < pixels.size(); ++index) {
    if (pixels[index] >= 0) {
      float* pixel = output + pixels[index] * filters;
      kernels_.unary(*epilogue_.function, {pixel}, {pixel}, 1, filters);
    }
  }
}

}  // namespace tenon::cpu
