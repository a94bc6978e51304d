#include "device/device.h"

namespace tenon {
namespace {

/// A host copy of all the bytes from an operand's lowest element to its highest.
struct Mirror {
  Memory memory;
  Address on_device{};
  int64_t bytes = 0;
  Address first_element{};
};

Mirror fetch(Queue& queue, const Layout& layout, Address address) {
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
  Mirror mirror{allocate_host(bytes), address + -below * width, bytes};
  mirror.first_element = {mirror.memory.get(), below * width};
  queue.download(mirror.on_device, mirror.memory.get(), bytes);
  return mirror;
}

/// The operands go to the host, its step runs, and the outputs come back.
Step on_host(Device& host, const Operation& operation) {
  const auto run = [&operation, step = host.prepare(operation)](const Launch& launch) {
    const size_t input_count = operation.inputs.size();
    std::vector<Mirror> mirrors;
    std::vector<Address> addresses;
    // The outputs are fetched too: one may have gaps, or be read as well as written.
    for (size_t index = 0; index < input_count + operation.outputs.size(); ++index) {
      const bool is_input = index < input_count;
      mirrors.push_back(
          is_input ? fetch(launch.queue, operation.inputs[index], launch.addresses.inputs[index])
                   : fetch(launch.queue, operation.outputs[index - input_count],
                           launch.addresses.outputs[index - input_count]));
      addresses.push_back(mirrors.back().first_element);
    }
    launch.queue.wait();
    const Memory scratch = allocate_host(step.scratch_bytes);
    Queue queue;
    step.run({{addresses.data(), addresses.data() + input_count},
              {scratch.get()},
              queue,
              launch.origin});
    for (const Mirror& mirror : std::span(mirrors).subspan(input_count)) {
      if (mirror.bytes > 0) {
        launch.queue.upload(mirror.memory.get(), mirror.on_device, mirror.bytes);
      }
    }
    launch.queue.wait();
  };
  return {.run = run, .waits = true};
}

}  // namespace

bool Schedule::add(Key key, FunctionRef<std::optional<Step>()> make) {
  const auto [entry, is_new] = known_.try_emplace(std::move(key));
  std::optional<Step>& step = entry->second;
  if (is_new) {
    step = make();
  }
  if (step) {
    steps_.push_back(&*step);
    operation_count_ += step->operation_count;
  }
  return step.has_value();
}

void Device::prepare_region(const Region& region, Schedule& schedule) {
  for (const PlannedOperation& planned : region.operations) {
    add_own_step(*planned.operation, schedule);
  }
}

void Device::add_own_step(const Operation& operation, Schedule& schedule) {
  schedule.add({reinterpret_cast<std::uintptr_t>(&operation)}, [&] {
    return std::optional(supports(operation) ? prepare(operation) : on_host(*host_, operation));
  });
}

}  // namespace tenon
