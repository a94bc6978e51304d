#pragma once

// A convolution as a matmul whose rows lie in the channels-last image: a row starts at the first
// pixel under the window, and its segments are the window's lines. A padded image is first copied
// with its border, so that every row has the same segments.

#include "cpu/device/machine.h"

namespace tenon::cpu {

class WindowRows {
 public:
  /// The layouts and the window must outlive it.
  WindowRows(const Window& window, int64_t groups, const Layout& image, const Layout& output,
             ScratchLayout& scratch);

  /// In elements, for the first group.
  const std::vector<Segment>& segments() const { return segments_; }
  /// For each output pixel, where its row starts in the padded image.
  const Layout& starts() const { return starts_; }

  /// The step's first input itself, or a copy of it whose border is filled with the byte `filler`.
  const void* padded_image(const Machine& machine, const Launch& launch, int filler) const;
  const Layout& padded() const { return padded_; }

 private:
  const Window& window_;
  const Layout& image_;
  Layout padded_;
  Layout starts_;
  std::vector<Segment> segments_;
  ScratchLayout::Piece copy_;
};

}  // namespace tenon::cpu
