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

}  // namespace

Kernel::Kernel(Card& card, const std::string& source, const char* name, int64_t threads)
    : function_(card.function(source, name)),
      blocks_(std::clamp<int64_t>(ceil_div(threads, block_threads), 1,
                                  blocks_per_multiprocessor * card.multiprocessors())) {}

Kernel::Kernel(Card& card, std::string_view file, ElementType type, const char* name,
               int64_t threads)
    : Kernel(card, module_source(file, type), name, threads) {}

void Kernel::launch_with(const Launch& launch, void** arguments) const {
  driver().check(driver().launch(function_, blocks_, 1, 1, block_threads, 1, 1, 0,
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
