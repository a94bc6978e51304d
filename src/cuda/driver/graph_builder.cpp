#include "cuda/driver/graph_builder.h"

#include "tenon/error.h"

namespace tenon::cuda {
namespace {

constexpr const char* building = "build a CUDA graph";

}  // namespace

GraphBuilder::GraphBuilder(PhysicalDevice& device) : device_(device) {
  void* graph = nullptr;
  driver().check(driver().create_graph(&graph, 0), building);
  graph_.reset(graph, driver().destroy_graph);
}

void GraphBuilder::add_kernel(void* function, const Grid& grid, void** arguments) {
  const Driver& api = driver();
  const Driver::KernelNode kernel{function,
                                  {static_cast<unsigned>(grid.blocks), 1, 1},
                                  {static_cast<unsigned>(grid.threads), 1, 1},
                                  static_cast<unsigned>(grid.shared_bytes),
                                  arguments,
                                  nullptr};
  const bool starts_early =
      last_is_kernel_ && device_.starts_kernels_early() && api.add_edges != nullptr;
  const size_t plain_edges = last_node_ == nullptr || starts_early ? 0 : 1;
  void* node = nullptr;
  api.check(api.add_kernel_node(&node, graph_.get(), &last_node_, plain_edges, &kernel), building);
  if (grid.cluster_blocks > 1) {
    const Driver::LaunchAttribute cluster{Driver::launch_cluster,
                                          {static_cast<unsigned>(grid.cluster_blocks), 1, 1}};
    api.check(api.set_kernel_node(node, cluster.kind, cluster.value.data()), building);
  }
  if (starts_early) {
    const Driver::Edge edge = {Driver::early_port, 0, Driver::early_edge};
    api.check(api.add_edges(graph_.get(), &last_node_, &node, &edge, 1), building);
  }
  last_node_ = node;
  last_is_kernel_ = true;
}

void GraphBuilder::add_call(FunctionRef<void(void*)> call) {
  const Driver& api = driver();
  if (!capturing_stream_) {
    void* stream = nullptr;
    api.check(api.create_stream(&stream, Driver::stream_non_blocking), building);
    capturing_stream_.reset(stream, api.destroy_stream);
  }
  void* stream = capturing_stream_.get();
  const auto end_capture = [&] {
    void* captured = nullptr;
    api.check(api.end_capture(stream, &captured), building);
    return std::shared_ptr<void>(captured, api.destroy_graph);
  };
  const std::lock_guard lock(device_.capture_mutex());
  api.check(api.begin_capture(stream, Driver::capture_relaxed), building);
  try {
    call(stream);
  } catch (const Error&) {
    end_capture();
    throw;
  }
  const std::shared_ptr<void> child = end_capture();
  void* node = nullptr;
  api.check(api.add_graph_node(&node, graph_.get(), &last_node_, last_node_ == nullptr ? 0 : 1,
                               child.get()),
            building);
  last_node_ = node;
  last_is_kernel_ = false;
}

std::shared_ptr<void> GraphBuilder::finish() const {
  void* executable = nullptr;
  driver().check(driver().instantiate_graph(&executable, graph_.get(), 0), building);
  return {executable, [&device = device_](void* handle) {
            device.release(driver().destroy_executable, handle);
          }};
}

}  // namespace tenon::cuda
