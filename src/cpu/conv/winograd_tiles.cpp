// With a dilation of d, an axis is d interleaved ones. Neighbouring tiles belong to them in turn,
// so that they stay close in memory.

#include "cpu/conv/winograd_tiles.h"

#include "primitives/window.h"

namespace tenon::cpu {

WinogradTiles::WinogradTiles(const Kernels& kernels, const Convolution& convolution,
                             const Operation& operation, WinogradForm form)
    : kernels_(kernels),
      window_(convolution.window),
      epilogue_(convolution.epilogue),
      program_(kernels, epilogue_),
      image_(operation.inputs[0]),
      output_(operation.output()),
      form_(form),
      channels_(image_.extent(-1)),
      input_stride_(pixel_stride_of(image_)),
      output_stride_(pixel_stride_of(output_)),
      group_channels_(channels_ / convolution.groups),
      across_(tiles_along(window_.back(), output_.extent(-2))),
      per_plane_(is_line() ? across_ : across_ * tiles_along(downwards(), output_.extent(-3))),
      per_image_(is_volume() ? output_.shape[1] : per_plane_) {}

int64_t WinogradTiles::tiles_along(const WindowAxis& axis, int64_t pixels) const {
  return ceil_div(pixels, form_.size * axis.dilation) * axis.dilation;
}

int64_t WinogradTiles::start_along(const WindowAxis& axis, int64_t tile) const {
  const int64_t phase = axis.dilation == 1 ? 0 : tile % axis.dilation;
  return (tile - phase) * form_.size + phase;
}

WinogradTiles::Corner WinogradTiles::corner_among(int64_t tile, int64_t per_image) const {
  // A division costs as much as a narrow tile's transform, and most batches are one image.
  const int64_t image = tile < per_image ? 0 : tile / per_image;
  const int64_t within = tile - image * per_image;
  if (is_line()) {
    return {image, 0, 0, start_along(window_[0], within)};
  }
  const int64_t in_plane = is_volume() ? image % per_plane_ : within;
  const int64_t y = start_along(downwards(), in_plane / across_);
  const int64_t x = start_along(window_.back(), in_plane % across_);
  return is_volume() ? Corner{image / per_plane_, within, y, x} : Corner{image, 0, y, x};
}

TileWindows::Axis WinogradTiles::windows_along(size_t axis, int64_t start, int64_t windows,
                                               int64_t reach) const {
  const WindowAxis& window = window_[axis];
  const int64_t step = window.dilation;
  const int64_t pixels = windows + reach;
  const int64_t origin = start - window.pad_begin;
  return {steps_within(-origin, step, pixels),
          steps_within(image_.shape[axis + 1] - origin, step, pixels),
          step * image_.strides[axis + 1], window.size,
          steps_within(output_.shape[axis + 1] - start, step, windows)};
}

bool WinogradTiles::follows(Corner corner, Corner next, int64_t tiles) const {
  return is_volume() ? next.z == corner.z + tiles
                     : next.x == corner.x + tiles * piece_step() * form_.size;
}

bool WinogradTiles::qualify(Addresses addresses, const WinogradGuard& guard, Corner corner,
                            int64_t tiles) const {
  const size_t last = window_.size() - 1;
  const TileWindows::Axis flat{0, 1, 0, 1, 1};
  TileWindows tile{addresses.input<float>(0) + corner.image * image_.strides[0],
                   is_volume() ? windows_along(0, corner.z, tiles, form_.pieces - 1) : flat,
                   is_line() ? flat : windows_along(last - 1, corner.y, form_.size, 2),
                   windows_along(last, corner.x, (is_volume() ? 1 : tiles) * form_.size,
                                 is_line() ? form_.pieces * form_.size : 2),
                   group_channels_};
  tile.first += (corner.x - window_.back().pad_begin) * input_stride_ +
                tile.across.begin * tile.across.stride;
  if (!is_line()) {
    tile.first +=
        (corner.y - downwards().pad_begin) * image_.stride(-3) + tile.down.begin * tile.down.stride;
  }
  tile.first += (corner.z - window_[0].pad_begin + tile.deep.begin) * tile.deep.stride;
  for (int64_t start = 0; start < channels_;
       start += group_channels_, tile.first += group_channels_) {
    guard.set_demands(tile, start, tiles > 1);
    if (!kernels_.tile_qualifies(tile)) {
      return false;
    }
  }
  return true;
}

void WinogradTiles::judge(Addresses addresses, const WinogradGuard& guard, int64_t first,
                          std::span<Verdict> verdicts) const {
  constexpr int64_t most_together = 16;
  const int64_t count = std::ssize(verdicts);
  for (int64_t index = 0; index < count; ++index) {
    verdicts[index].corner = corner_among(first + index, per_image_);
  }
  // Neighbours share pixels, so it is cheaper to ask for several at once. If they pass with the
  // peak of them all, each would with its own.
  const int64_t step = piece_step();
  for (int64_t phase = 0; phase < std::min(step, count); ++phase) {
    for (int64_t index = phase; index < count;) {
      const Corner corner = verdicts[index].corner;
      int64_t tiles = 1;
      while (tiles < most_together && index + tiles * step < count &&
             follows(corner, verdicts[index + tiles * step].corner, tiles)) {
        ++tiles;
      }
      const bool all_do = tiles > 1 && qualify(addresses, guard, corner, tiles);
      for (; tiles > 0; --tiles, index += step) {
        verdicts[index].qualifies = all_do || qualify(addresses, guard, verdicts[index].corner, 1);
      }
    }
  }
}

void WinogradTiles::transform_input(Addresses addresses, const float* zeros, int64_t input_tile,
                                    float* transformed) const {
  const Corner corner = corner_among(input_tile, per_image_ + extra_inputs());
  const float* image = addresses.input<float>(0) + corner.image * image_.strides[0];
  const int64_t width = image_.extent(-2);
  const int64_t left = corner.x - window_.back().pad_begin;
  std::array<const float*, 36> pixels;
  if (is_line()) {
    // A loop of a fixed length is unrolled, which a narrow tile feels.
    for (int64_t index = 0, x = left; index < 8; ++index, x += piece_step()) {
      pixels[index] = x >= 0 && x < width ? image + x * input_stride_ : zeros;
    }
  }
  const int64_t z = is_volume() ? corner.z - window_[0].pad_begin : 0;
  const int64_t height = is_line() || z < 0 || z >= image_.shape[1] ? 0 : image_.extent(-3);
  const int64_t down = downwards().dilation;
  const int64_t across = piece_step();
  for (int64_t next = 0, y = corner.y - downwards().pad_begin; !is_line() && next < form_.positions;
       y += down) {
    for (int64_t x = left; x < left + (form_.size + 2) * across; x += across) {
      const bool is_inside = y >= 0 && y < height && x >= 0 && x < width;
      pixels[next++] = is_inside ? image + ((z * height + y) * width + x) * input_stride_ : zeros;
    }
  }
  kernels_.winograd_input(form_.positions, {pixels.data(), channels_, transformed});
}

std::array<int64_t, 16> WinogradTiles::output_pixels(Corner corner) const {
  const int64_t width = output_.extent(-2);
  std::array<int64_t, 16> pixels;
  pixels.fill(-1);
  if (is_line()) {
    for (int64_t index = 0, x = corner.x; index < 4; ++index, x += piece_step()) {
      pixels[index] = x < width ? corner.image * width + x : -1;
    }
    return pixels;
  }
  const int64_t height = output_.extent(-3);
  const int64_t plane = is_volume() ? corner.image * output_.shape[1] + corner.z : corner.image;
  size_t count = 0;
  const int64_t down = downwards().dilation;
  for (int64_t y = corner.y; y < corner.y + form_.size * down; y += down) {
    for (int64_t x = corner.x; x < corner.x + form_.size * piece_step(); x += piece_step()) {
      pixels[count++] = y < height && x < width ? (plane * height + y) * width + x : -1;
    }
  }
  return pixels;
}

void WinogradTiles::transform_output(Addresses addresses, Corner corner,
                                     const float* transformed) const {
  const int64_t filters = output_.extent(-1);
  const std::array<int64_t, 16> pixels = output_pixels(corner);
  auto* output = addresses.output<float>();
  kernels_.winograd_output(form_.positions,
                           {transformed, filters, pixels.data(), output_stride_, output,
                            addresses.input<float>(Epilogue::bias), program_.addend(addresses),
                            epilogue_.low, epilogue_.high});
  for (size_t index = 0; epilogue_.function && index < pixels.size(); ++index) {
    if (pixels[index] >= 0) {
      kernels_.activate(epilogue_, {output + pixels[index] * output_stride_}, 1, filters);
    }
  }
  program_.run(addresses, pixels, output_stride_, filters);
}

}  // namespace tenon::cpu
