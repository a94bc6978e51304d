#include "cpu/device/cpu_device.h"
#include "cpu/device/steps.h"
#include "cpu/gemm/packing.h"
#include "primitives/reference.h"

namespace tenon::cpu {
namespace {

class ReferenceDevice : public Device {
 public:
  ReferenceDevice() : Device(DeviceKind::cpu, {.shares_host_memory = true}) {}

  Memory allocate(int64_t bytes) override { return allocate_long_lived(bytes); }
  Weight load_weight(const Tensor& tensor, const WeightUse& /*use*/) override {
    return load_unpacked(tensor);
  }
  Step prepare(const Operation& operation) override { return reference_step(operation); }
  std::unique_ptr<Queue> make_queue() override { return std::make_unique<Queue>(); }
};

}  // namespace

Step reference_step(const Operation& operation) {
  return {[&operation](const Launch& launch) { reference::run(operation, launch.addresses); }};
}

std::unique_ptr<Device> open_reference_device() {
  return std::make_unique<ReferenceDevice>();
}

}  // namespace tenon::cpu
