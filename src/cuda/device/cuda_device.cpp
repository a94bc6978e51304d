#include "cuda/device/cuda_device.h"

#include "base/error.h"
#include "base/os/files.h"
#include "base/text/text.h"
#include "cuda/attention/flash_training.h"
#include "cuda/attention/rope.h"
#include "cuda/conv/convolution.h"
#include "cuda/device/capabilities.h"
#include "cuda/device/steps.h"
#include "cuda/driver/memory_pool.h"
#include "cuda/gemm/matmul.h"
#include "cuda/gemm/packing.h"
#include "cuda/reduce/column_sums.h"
#include "cuda/reduce/rows.h"
#include "cuda/training/row_gradients.h"

namespace tenon::cuda {
namespace {

class CudaDevice : public Device {
 public:
  CudaDevice(const Gpu& gpu, std::unique_ptr<Device> host, const DeviceOptions& options)
      : gpu_(gpu),
        convolving_gpu_(gpu),
        host_(std::move(host)),
        options_(options),
        pool_(std::make_shared<MemoryPool>(gpu.device, options.memory_limit)) {
    convolving_gpu_.use_tf32 = options.use_tf32_in_convolutions;
  }

  bool shares_host_memory() const override { return false; }
  bool compiles_kernels() const override { return true; }
  void load_kernels() override { gpu_.device.load_requested(); }
  Capabilities capabilities() const override {
    Capabilities capabilities = cuda::capabilities();
    if (gpu_.capability >= dropout_attention_capability) {
      capabilities.fused_attention_head_size = training_head_size;
    }
    return capabilities;
  }

  Memory allocate(int64_t bytes) override { return pool_->allocate(bytes); }
  void free_kept_memory() override { pool_->free_kept(); }

  Weight load_weight(const Tensor& tensor, const WeightUse& use) override {
    if (const std::optional<Tensor> quants = pack_on_host(tensor, use)) {
      return upload(*quants, as_quantized);
    }
    const std::optional<PackedForm> form =
        packed_form(use.kind == WeightUse::Kind::filter ? convolving_gpu_ : gpu_, tensor, use);
    if (!form || form->is_as_stored()) {
      return upload(tensor, form ? form->packing : unpacked);
    }
    const Memory copy = upload(tensor, unpacked).memory;
    Weight weight{pool_->allocate_exactly(form->bytes()), form->packing, form->bytes()};
    const std::lock_guard lock(packing_mutex_);
    if (!packing_queue_) {
      packing_queue_ = make_queue();
    }
    pack(gpu_, *form, *packing_queue_, copy.get(), weight.memory.get());
    return weight;
  }

  Step prepare(const Operation& operation) override {
    const bool convolves = std::holds_alternative<Convolution>(operation.primitive) ||
                           std::holds_alternative<FilterGradient>(operation.primitive);
    const auto prepare_one = [&](const auto& primitive) {
      if constexpr (requires { cuda::prepare(gpu_, primitive, operation); }) {
        return cuda::prepare(convolves ? convolving_gpu_ : gpu_, primitive, operation);
      } else {
        return host_step(gpu_, operation);
      }
    };
    return std::visit(prepare_one, operation.primitive);
  }

  bool joins_steps() const override { return true; }

  std::optional<Step> join(std::span<const Link> chain) override {
    for (const auto join_kind :
         {join_rows, join_rope, join_widened_matmul, join_norm_gradient, join_column_sums}) {
      if (std::optional<Step> step = join_kind(gpu_, chain)) {
        return step;
      }
    }
    return join_convolution(convolving_gpu_, chain);
  }

  std::unique_ptr<Queue> make_queue() override {
    return std::make_unique<Stream>(gpu_.device, options_.stream, options_.use_graphs);
  }

 private:
  Weight upload(const Tensor& tensor, Packing packing) {
    const auto bytes = static_cast<int64_t>(tensor.byte_size());
    Weight weight{pool_->allocate_exactly(bytes), packing, bytes};
    // The memory may have served a run that is still going on the caller's stream.
    gpu_.device.upload(tensor.data(), weight.memory.get(), bytes,
                       options_.stream.value_or(nullptr));
    return weight;
  }

  Gpu gpu_;
  /// The same, but for whether it may use TF32.
  Gpu convolving_gpu_;
  std::unique_ptr<Device> host_;
  DeviceOptions options_;
  std::shared_ptr<MemoryPool> pool_;
  std::mutex packing_mutex_;
  std::unique_ptr<Queue> packing_queue_;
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

std::unique_ptr<Device> open_device(const DeviceOptions& options, std::unique_ptr<Device> host) {
  const int allowed = allowed_capability();
  const std::optional<Tiling> tiling = requested_tiling();
  try {
    PhysicalDevice& device = PhysicalDevice::open(options.ordinal);
    const Gpu gpu{device, *host, options.use_tf32, std::min(device.capability(), allowed), tiling};
    return std::make_unique<CudaDevice>(gpu, std::move(host), options);
  } catch (const Error& error) {
    fail(ErrorCode::device_unavailable, "cannot use the GPU: {}", error.what());
  }
}

std::string describe_device(int ordinal) {
  return PhysicalDevice::describe(ordinal);
}

}  // namespace tenon::cuda
