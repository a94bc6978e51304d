#include "cuda/device/cuda_device.h"

#include "base/error.h"
#include "base/os/files.h"
#include "base/text/text.h"
#include "cuda/attention/attention.h"
#include "cuda/conv/convolution.h"
#include "cuda/device/steps.h"
#include "cuda/driver/memory_pool.h"
#include "cuda/elementwise/maps.h"
#include "cuda/gemm/packing.h"
#include "cuda/jit/program_source.h"

namespace tenon::cuda {
namespace {

/// A kernel of rows has one block for each, and reads what that cannot hold several times.
constexpr int64_t longest_row = 16384;

constexpr Capabilities common_capabilities{.compiles_kernels = true,
                                           .max_program_inputs = max_program_loads,
                                           .max_row_length = longest_row,
                                           .has_quantized_gemm = true,
                                           .has_half_quantized_gemm = true,
                                           .has_block_matmul = true,
                                           .has_interpolate = true,
                                           .scans_columns = true,
                                           .has_group_factors = true,
                                           .merges_matmuls = true,
                                           .fuses_regions = true,
                                           .replays_plans = true,
                                           .multiplies_in_place = true};

Capabilities capabilities_of(const Gpu& gpu) {
  Capabilities capabilities = common_capabilities;
  if (gpu.capability >= flash_training_capability) {
    capabilities.fused_attention_head_size = training_head_size;
  }
  capabilities.has_float8_gemm = gpu.capability == hopper_capability;
  return capabilities;
}

class CudaDevice : public Device {
 public:
  CudaDevice(const Gpu& gpu, std::unique_ptr<Device> host, const SessionOptions& options)
      : Device(DeviceKind::cuda, capabilities_of(gpu), std::move(host)),
        gpu_(gpu),
        convolving_gpu_(gpu),
        stream_(options.cuda_stream),
        uses_graphs_(options.use_cuda_graphs),
        pool_(std::make_shared<MemoryPool>(gpu.device, options.gpu_mem_limit)) {
    convolving_gpu_.use_tf32 = options.use_tf32_in_convolutions.value_or(options.use_tf32);
  }

  bool supports(const Operation& operation) const override {
    const auto supports_one = [&](const auto& primitive) {
      return has_kernel(gpu_for(operation), primitive, operation);
    };
    return std::visit(supports_one, operation.primitive);
  }

  bool can_use_in_place(const void* buffer) const override {
    return reinterpret_cast<std::uintptr_t>(buffer) % buffer_alignment == 0;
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

  void prepare_region(const Region& region, Schedule& schedule) override {
    const size_t start = schedule.operation_count();
    while (schedule.operation_count() < start + region.operations.size()) {
      const size_t first = schedule.operation_count() - start;
      if (!add_chain(region, first, schedule) && !add_maps(region, first, schedule)) {
        add_own_step(*region.operations[first].operation, schedule);
      }
    }
  }

  bool takes_strides(const Operation& operation) const override {
    if (is_map(operation)) {
      return operation.output().rank() < max_axes;
    }
    return std::holds_alternative<MatMul>(operation.primitive)
               ? matmul_takes_strides(gpu_, operation)
               : windows_take_strides(gpu_for(operation), operation);
  }

  Step prepare(const Operation& operation) override {
    const auto prepare_one = [&](const auto& primitive) {
      return cuda::prepare(gpu_for(operation), primitive, operation);
    };
    return std::visit(prepare_one, operation.primitive);
  }

  void load_kernels() override { gpu_.device.load_requested(); }

  std::unique_ptr<Queue> make_queue() override {
    return std::make_unique<Stream>(gpu_.device, stream_, uses_graphs_);
  }

 private:
  const Gpu& gpu_for(const Operation& operation) const {
    const bool convolves = std::holds_alternative<Convolution>(operation.primitive) ||
                           std::holds_alternative<FilterGradient>(operation.primitive);
    return convolves ? convolving_gpu_ : gpu_;
  }

  bool add_chain(const Region& region, size_t first, Schedule& schedule) const {
    std::vector<Link> chain;
    find_chain(region, first, chain);
    Schedule::Key key;
    for (const auto& [operation, input, has_other_readers] : chain) {
      key.insert(key.end(),
                 {reinterpret_cast<std::uintptr_t>(operation), input, has_other_readers ? 1U : 0U});
    }
    return chain.size() > 1 && schedule.add(std::move(key), [&] { return join(chain); });
  }

  bool add_maps(const Region& region, size_t first, Schedule& schedule) const {
    std::vector<const Operation*> maps;
    Schedule::Key key;
    for (const PlannedOperation& planned :
         region.operations.subspan(first, count_independent_maps(region, first))) {
      maps.push_back(planned.operation.get());
      key.push_back(reinterpret_cast<std::uintptr_t>(maps.back()));
    }
    return maps.size() > 1 &&
           schedule.add(std::move(key), [&] { return std::optional(prepare_maps(gpu_, maps)); });
  }

  /// One step for two or more of a chain's first operations, if there is one.
  std::optional<Step> join(std::span<const Link> chain) const {
    for (const auto join_kind :
         {join_rows, join_rope, join_widened_matmul, join_norm_gradient, join_column_sums}) {
      if (std::optional<Step> step = join_kind(gpu_, chain)) {
        return step;
      }
    }
    return join_convolution(convolving_gpu_, chain);
  }

  Weight upload(const Tensor& tensor, Packing packing) {
    const auto bytes = static_cast<int64_t>(tensor.byte_size());
    Weight weight{pool_->allocate_exactly(bytes), packing, bytes};
    // The memory may have served a run that is still going on the caller's stream.
    gpu_.device.upload(tensor.data(), weight.memory.get(), bytes, stream_.value_or(nullptr));
    return weight;
  }

  Gpu gpu_;
  /// The same, but for whether it may use TF32.
  Gpu convolving_gpu_;
  std::optional<void*> stream_;
  bool uses_graphs_;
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

std::unique_ptr<Device> open_device(const SessionOptions& options, std::unique_ptr<Device> host) {
  const int allowed = allowed_capability();
  const std::optional<Tiling> tiling = requested_tiling();
  try {
    PhysicalDevice& device = PhysicalDevice::open(options.device_id);
    const Gpu gpu{device, options.use_tf32, std::min(device.capability(), allowed), tiling};
    return std::make_unique<CudaDevice>(gpu, std::move(host), options);
  } catch (const Error& error) {
    fail(ErrorCode::device_unavailable, "cannot use the GPU: {}", error.what());
  }
}

Memory allocate(int ordinal, int64_t bytes) {
  return PhysicalDevice::open(ordinal).allocate(bytes);
}

void require_memory(int ordinal, const void* address, int64_t bytes) {
  const PhysicalDevice::Scope scope(PhysicalDevice::open(ordinal));
  const auto is_reachable = [&](int64_t offset) {
    const void* place = static_cast<const std::byte*>(address) + offset;
    // Registered host memory may have another address on the GPU.
    void* on_device = nullptr;
    return driver().pointer_attribute(static_cast<void*>(&on_device), Driver::pointer_on_device,
                                      place) == 0 &&
           on_device == place;
  };
  if (bytes > 0 && (address == nullptr || !is_reachable(0) || !is_reachable(bytes - 1))) {
    fail(ErrorCode::invalid_argument, "the {} bytes at {} are not memory of GPU {}", bytes, address,
         ordinal);
  }
}

/// After the work on the default stream.
void copy(int ordinal, Address source, Address target, int64_t bytes) {
  const PhysicalDevice::Scope scope(PhysicalDevice::open(ordinal));
  driver().check(driver().copy(target.pointer(), source.pointer(), bytes, nullptr),
                 "copy GPU memory");
  driver().check(driver().synchronize_stream(nullptr), "copy GPU memory");
}

void synchronize(int ordinal) {
  PhysicalDevice::open(ordinal).synchronize();
}

Roofline roofline(int ordinal) {
  const PhysicalDevice& device = PhysicalDevice::open(ordinal);
  const int capability = device.capability();
  // A multiprocessor's, in a cycle. The cards for data centres have larger tensor cores.
  const double half_flops = capability == 80        ? 2048
                            : capability == 90      ? 4096
                            : capability / 10 == 10 ? 8192
                                                    : 1024;
  const double float_flops = capability <= 80 ? 128 : 256;
  const double cycles = 1e3 * device.attribute(Driver::attribute_clock) * device.multiprocessors();
  // Memory moves data twice in a cycle.
  const double transfers = 2e3 * device.attribute(Driver::attribute_memory_clock);
  return {transfers * device.attribute(Driver::attribute_bus_bits) / 8, half_flops * cycles,
          float_flops * cycles};
}

#ifdef __linux__
constexpr bool is_linux = true;
#else
constexpr bool is_linux = false;
#endif

template <typename Result, typename... Arguments>
Result refuse(Arguments... /*arguments*/) {
  fail(ErrorCode::device_unavailable, "Tenon can use a GPU on Linux only");
}

}  // namespace

// On another system the linker then leaves the rest of this back end out.
constinit const Backend backend =
    is_linux ? Backend{common_capabilities,
                       open_device,
                       PhysicalDevice::describe,
                       allocate,
                       require_memory,
                       copy,
                       synchronize,
                       roofline}
             : Backend{common_capabilities, refuse, refuse, refuse, refuse, refuse, refuse, refuse};

}  // namespace tenon::cuda
