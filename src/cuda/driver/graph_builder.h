#pragma once

#include "base/function_ref.h"
#include "cuda/driver/physical_device.h"

namespace tenon::cuda {

struct Grid {
  int blocks;
  int threads;
  int shared_bytes;
  /// From sm_90 on: how many neighbouring blocks run at once, and see each other's shared memory.
  int cluster_blocks = 1;
};

/// Builds a CUDA graph of one piece of work after another. Kernels are added as nodes and not
/// captured, since a capture makes it an error for any other thread to wait for the GPU.
class GraphBuilder {
 public:
  explicit GraphBuilder(PhysicalDevice& device);

  void add_kernel(void* function, const Grid& grid, void** arguments);
  /// Captures what `call` starts on the stream that it is given.
  void add_call(FunctionRef<void(void*)> call);

  /// The executable graph.
  std::shared_ptr<void> finish() const;

 private:
  PhysicalDevice& device_;
  std::shared_ptr<void> graph_;
  std::shared_ptr<void> capturing_stream_;
  void* last_node_ = nullptr;
  bool last_is_kernel_ = false;
};

}  // namespace tenon::cuda
