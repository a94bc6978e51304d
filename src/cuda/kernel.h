#pragma once

#include "cuda/stream.h"

namespace tenon::cuda {

/// What a step has to work with.
struct Gpu {
  Card& card;
  bool use_tf32;
};

/// A loaded kernel, and the size of grid that suits its work.
class Kernel {
 public:
  /// `threads` is how many the work could keep busy. Kernels loop, so the grid may be smaller.
  Kernel(Card& card, const std::string& source, const char* name, int64_t threads);
  Kernel(Card& card, std::string_view file, ElementType type, const char* name, int64_t threads);

  void launch_with(const Launch& launch, void** arguments) const;

  template <typename Arguments>
  void launch(const Launch& launch, Arguments arguments) const {
    void* only = &arguments;
    launch_with(launch, &only);
  }

 private:
  void* function_;
  unsigned blocks_;
};

/// Throws if there are more than max_axes.
Extents extents_of(const Shape& shape);
/// `data` is left null, for each run to fill in.
Strided strided(const Shape& strides);

}  // namespace tenon::cuda
