#include "cuda/cuda_device.h"

#include "base/error.h"
#include "cuda/steps.h"

namespace tenon::cuda {
namespace {

class CudaDevice : public Device {
 public:
  CudaDevice(Card& card, bool use_tf32) : gpu_{card, use_tf32} {}

  bool shares_host_memory() const override { return false; }
  bool compiles_kernels() const override { return true; }

  Memory allocate(int64_t bytes) override { return gpu_.card.allocate(bytes); }

  Weight load_weight(const Tensor& tensor, const WeightUse& /*use*/) override {
    const auto bytes = static_cast<int64_t>(tensor.byte_size());
    Weight weight{allocate(bytes)};
    gpu_.card.upload(tensor.data(), weight.memory.get(), bytes);
    return weight;
  }

  Step prepare(const Operation& operation) override {
    const auto prepare_one = [&](const auto& primitive) {
      if constexpr (requires { cuda::prepare(gpu_, primitive, operation); }) {
        return cuda::prepare(gpu_, primitive, operation);
      } else {
        return host_step(operation);
      }
    };
    return std::visit(prepare_one, operation.primitive);
  }

  std::unique_ptr<Queue> make_queue() override { return std::make_unique<Stream>(gpu_.card); }

 private:
  Gpu gpu_;
};

}  // namespace

std::unique_ptr<Device> open_device(int ordinal, bool use_tf32) {
  try {
    return std::make_unique<CudaDevice>(Card::open(ordinal), use_tf32);
  } catch (const Error& error) {
    fail(ErrorCode::device_unavailable, "cannot use the GPU: {}", error.what());
  }
}

std::string describe_device(int ordinal) {
  return Card::describe(ordinal);
}

}  // namespace tenon::cuda
