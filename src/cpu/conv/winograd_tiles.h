#pragma once

// Where the tiles of a Winograd convolution lie in its input and its output.

#include "cpu/conv/winograd.h"
#include "cpu/conv/winograd_guard.h"
#include "cpu/gemm/epilogue_program.h"

namespace tenon::cpu {

/// Tiles are counted through the whole batch. An image has more tiles of input than of output if
/// the filters come in pieces: piece p of a tile meets the input tile that is p * piece_step() on.
/// In a volume the pieces are the filter's planes, and each stack of tiles counts as an image.
class WinogradTiles {
 public:
  WinogradTiles(const Kernels& kernels, const Convolution& convolution, const Operation& operation,
                WinogradForm form);

  int64_t count() const { return output_.shape[0] * (is_volume() ? per_plane_ : 1) * per_image_; }
  const EpilogueProgram& program() const { return program_; }
  int64_t per_image() const { return per_image_; }
  int64_t piece_step() const { return window_.back().dilation; }
  int64_t extra_inputs() const { return (form_.pieces - 1) * piece_step(); }
  int64_t first_input_of(int64_t tile) const {
    return tile < per_image_ ? tile : tile + tile / per_image_ * extra_inputs();
  }

  /// The image, and the output pixel at which a tile starts. An image of one axis is one row.
  struct Corner {
    int64_t image;
    int64_t z;
    int64_t y;
    int64_t x;
  };

  struct Verdict {
    Corner corner;
    bool qualifies;
  };
  /// For the tiles from `first` on. A verdict does not depend on which others are asked for.
  void judge(Addresses addresses, const WinogradGuard& guard, int64_t first,
             std::span<Verdict> verdicts) const;

  /// `zeros` stands for a pixel of the padding.
  void transform_input(Addresses addresses, const float* zeros, int64_t input_tile,
                       float* transformed) const;
  /// With the whole epilogue.
  void transform_output(Addresses addresses, Corner corner, const float* transformed) const;

  /// The tile's output pixels in row-major order, counted through the whole batch. It is -1 for
  /// those outside the image, and past the tile's last.
  std::array<int64_t, 16> output_pixels(Corner corner) const;

 private:
  bool is_line() const { return window_.size() == 1; }
  bool is_volume() const { return window_.size() == 3; }
  const WindowAxis& downwards() const { return window_[is_volume() ? 1 : 0]; }
  int64_t tiles_along(const WindowAxis& axis, int64_t pixels) const;
  int64_t start_along(const WindowAxis& axis, int64_t tile) const;
  /// `reach` is how many more pixels the tiles read than they have `windows`.
  TileWindows::Axis windows_along(size_t axis, int64_t start, int64_t windows, int64_t reach) const;
  /// True if `next` is `tiles` on from `corner`, along a row or a stack.
  bool follows(Corner corner, Corner next, int64_t tiles) const;
  /// Takes some tiles that follow each other as one.
  bool qualify(Addresses addresses, const WinogradGuard& guard, Corner corner, int64_t tiles) const;
  Corner corner_among(int64_t tile, int64_t per_image) const;

  const Kernels& kernels_;
  const Window& window_;
  const Epilogue& epilogue_;
  EpilogueProgram program_;
  const Layout& image_;
  const Layout& output_;
  WinogradForm form_;
  int64_t channels_;
  /// From pixel to pixel.
  int64_t input_stride_;
  int64_t output_stride_;
  int64_t group_channels_;
  int64_t across_;
  int64_t per_plane_;
  int64_t per_image_;
};

}  // namespace tenon::cpu
