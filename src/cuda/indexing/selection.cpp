#include "cuda/device/steps.h"
#include "cuda/indexing/selection_parameters.h"

namespace tenon::cuda {
namespace {

Kernel with_blocks_for(const Gpu& gpu, const char* name, int64_t tasks) {
  return {gpu.device, "cuda/indexing/selection.cu", ElementType::float32, name,
          tasks * block_threads};
}

}  // namespace

Step prepare(const Gpu& gpu, const Compact& compact, const Operation& operation) {
  static_assert(Compact::block_size == int64_t{block_threads} * compacted_bytes);
  const int64_t blocks = operation.inputs[0].shape[0];
  const int64_t count = operation.output().shape[1];
  const Kernel kernel = with_blocks_for(gpu, "compact", blocks);
  return {[=, extents = extents_of(compact.shape)](const Launch& launch) {
    const Addresses at = launch.addresses;
    kernel.launch(launch, CompactArguments{at.input(0), at.input<Index>(1), at.output<Index>(),
                                           extents, blocks, count});
  }};
}

Step prepare(const Gpu& gpu, const Suppress& suppress, const Operation& operation) {
  const Shape& shape = operation.output().shape;
  const int64_t lists = shape[0] * shape[1];
  const Kernel kernel = with_blocks_for(gpu, "suppress", lists);
  const auto run = [=](const Launch& launch) {
    const Addresses at = launch.addresses;
    kernel.launch(
        launch,
        SuppressArguments{at.input<float>(0), at.input<float>(1), at.input<Index>(2),
                          at.output<bool>(), launch.scratch.pointer(), lists, shape[1], shape[2],
                          suppress.most, suppress.overlap, suppress.least_score.value_or(0),
                          suppress.least_score.has_value(), suppress.is_centered});
  };
  return {run, lists * suppress.most * 4 * int64_t{sizeof(float)}};
}

}  // namespace tenon::cuda
