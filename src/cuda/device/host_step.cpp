// A step for what the GPU has no kernel for: its operands go to the host, the host's step runs, and
// the outputs come back.

#include "cuda/device/steps.h"
#include "cuda/driver/stream.h"

namespace tenon::cuda {
namespace {

/// A host copy of all the bytes from an operand's lowest element to its highest.
struct Mirror {
  Memory memory;
  std::byte* on_device = nullptr;
  int64_t bytes = 0;
  void* first_element = nullptr;
};

Mirror fetch(Queue& queue, const Layout& layout, void* address) {
  if (!layout.is_present() || layout.size() == 0) {
    return {};
  }
  int64_t below = 0;
  int64_t above = 1;
  for (int64_t axis = 0; axis < layout.rank(); ++axis) {
    const int64_t reach = (layout.shape[axis] - 1) * layout.strides[axis];
    (reach < 0 ? below : above) += std::abs(reach);
  }
  const int64_t width = width_of(layout.type);
  const int64_t bytes = (below + above) * width;
  Mirror mirror{allocate_host(bytes), static_cast<std::byte*>(address) - below * width, bytes};
  mirror.first_element = static_cast<std::byte*>(mirror.memory.get()) + below * width;
  queue.copy(mirror.on_device, mirror.memory.get(), bytes);
  return mirror;
}

}  // namespace

Step host_step(const Gpu& gpu, const Operation& operation) {
  const auto run = [&operation, step = gpu.host.prepare(operation)](const Launch& launch) {
    const size_t input_count = operation.inputs.size();
    std::vector<Mirror> mirrors;
    std::vector<void*> addresses;
    // The outputs are fetched too: one may have gaps, or be read as well as written.
    for (size_t index = 0; index < input_count + operation.outputs.size(); ++index) {
      const bool is_input = index < input_count;
      mirrors.push_back(
          is_input ? fetch(launch.queue, operation.inputs[index], launch.addresses.inputs[index])
                   : fetch(launch.queue, operation.outputs[index - input_count],
                           launch.addresses.outputs[index - input_count]));
      addresses.push_back(mirrors.back().first_element);
    }
    Stream::of(launch).wait();
    const Memory scratch = allocate_host(step.scratch_bytes);
    Queue on_host;
    step.run({{addresses.data(), addresses.data() + input_count},
              scratch.get(),
              on_host,
              launch.origin});
    for (const Mirror& mirror : std::span(mirrors).subspan(input_count)) {
      if (mirror.bytes > 0) {
        launch.queue.copy(mirror.memory.get(), mirror.on_device, mirror.bytes);
      }
    }
    Stream::of(launch).wait();
  };
  return {.run = run, .waits = true};
}

}  // namespace tenon::cuda
