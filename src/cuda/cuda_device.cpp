#include "cuda/cuda_device.h"

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "cuda/abilities.h"
#include "cuda/block_matmul.h"
#include "cuda/quantized_product.h"
#include "cuda/steps.h"

namespace tenon::cuda {
namespace {

class CudaDevice : public Device {
 public:
  CudaDevice(const Gpu& gpu, std::unique_ptr<Device> host, std::optional<void*> stream)
      : gpu_(gpu), host_(std::move(host)), stream_(stream) {}

  bool shares_host_memory() const override { return false; }
  bool compiles_kernels() const override { return true; }
  Abilities abilities() const override { return cuda::abilities(); }

  Memory allocate(int64_t bytes) override { return gpu_.card.allocate(bytes); }

  Weight load_weight(const Tensor& tensor, const WeightUse& use) override {
    if (use.kind == WeightUse::Kind::block_codes) {
      return {load_weight(pack_block_weights(tensor), {}).memory, 1};
    }
    if (use.kind == WeightUse::Kind::code_filter) {
      return {load_weight(pack_code_filters(tensor, use.groups), {}).memory, 1};
    }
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
        return host_step(gpu_, operation);
      }
    };
    return std::visit(prepare_one, operation.primitive);
  }

  std::unique_ptr<Queue> make_queue() override {
    return std::make_unique<Stream>(gpu_.card, stream_);
  }

 private:
  Gpu gpu_;
  std::unique_ptr<Device> host_;
  std::optional<void*> stream_;
};

/// The capability that TENON_GPU_ISA allows.
int allowed_capability() {
  const std::string name = environment_variable("TENON_GPU_ISA");
  if (!name.empty() && name != "sm_75" && name != "sm_80") {
    fail(ErrorCode::invalid_argument, "TENON_GPU_ISA is {}; it must be sm_75 or sm_80",
         in_quotes(name));
  }
  return name.empty() ? std::numeric_limits<int>::max() : std::stoi(name.substr(3));
}

}  // namespace

std::unique_ptr<Device> open_device(int ordinal, bool use_tf32, std::optional<void*> stream,
                                    std::unique_ptr<Device> host) {
  const int allowed = allowed_capability();
  try {
    Card& card = Card::open(ordinal);
    const Gpu gpu{card, *host, use_tf32, std::min(card.capability(), allowed)};
    return std::make_unique<CudaDevice>(gpu, std::move(host), stream);
  } catch (const Error& error) {
    fail(ErrorCode::device_unavailable, "cannot use the GPU: {}", error.what());
  }
}

std::string describe_device(int ordinal) {
  return Card::describe(ordinal);
}

}  // namespace tenon::cuda
