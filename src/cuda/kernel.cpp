#include "cuda/kernel.h"

#include "base/error.h"
#include "cuda/compiler.h"

namespace tenon::cuda {
namespace {

constexpr int64_t blocks_per_multiprocessor = 32;

void require_few_axes(const Shape& shape) {
  if (shape.size() > max_axes) {
    fail(ErrorCode::not_implemented, "the GPU handles up to {} separate axes, and this needs {}",
         max_axes, shape.size());
  }
}

Grid looping_grid(const Card& card, int64_t threads) {
  const int64_t blocks = std::clamp<int64_t>(ceil_div(threads, block_threads), 1,
                                             blocks_per_multiprocessor * card.multiprocessors());
  return {static_cast<int>(blocks), block_threads, 0};
}

}  // namespace

Kernel::Kernel(Card& card, const std::string& source, const char* name, Grid grid)
    : function_(card.function(source, name, grid.shared_bytes)), grid_(grid) {}

Kernel::Kernel(Card& card, const std::string& source, const char* name, int64_t threads)
    : Kernel(card, source, name, looping_grid(card, threads)) {}

Kernel::Kernel(Card& card, std::string_view file, ElementType type, const char* name,
               int64_t threads)
    : Kernel(card, module_source(file, type), name, threads) {}

Kernel Kernel::with_blocks(int blocks) const {
  Kernel kernel = *this;
  kernel.grid_.blocks = blocks;
  return kernel;
}

void Kernel::launch_with(const Launch& launch, void** arguments) const {
  driver().check(
      driver().launch(function_, grid_.blocks, 1, 1, grid_.threads, 1, 1, grid_.shared_bytes,
                      Stream::of(launch).handle(), arguments, nullptr),
      "launch a kernel");
}

Extents extents_of(const Shape& shape) {
  require_few_axes(shape);
  Extents extents{{}, element_count(shape), static_cast<int>(shape.size())};
  std::ranges::copy(shape, extents.sizes);
  return extents;
}

Strided strided(const Shape& strides) {
  require_few_axes(strides);
  Strided operand{};
  std::ranges::copy(strides, operand.strides);
  return operand;
}

}  // namespace tenon::cuda
