#include "cpu/device/cpu_device.h"

#include "base/error.h"
#include "base/os/files.h"
#include "base/text/text.h"
#include "cpu/device/depth_first.h"
#include "cpu/device/steps.h"
#include "cpu/device/strides.h"
#include "cpu/device/widening.h"
#include "cpu/gemm/packing.h"
#include "cpu/simd/kernels.h"
#include "primitives/host_kernels.h"

namespace tenon::cpu {
namespace {

template <typename T>
constexpr bool takes_any_type =
    std::is_same_v<T, Elementwise> || std::is_same_v<T, Copy> || std::is_same_v<T, Gather> ||
    std::is_same_v<T, Scatter> || std::is_same_v<T, Sort> || std::is_same_v<T, Scan> ||
    std::is_same_v<T, Reduce> || std::is_same_v<T, Pool> || std::is_same_v<T, Sample> ||
    std::is_same_v<T, RoiPool> || std::is_same_v<T, QuantizedGemm> ||
    std::is_same_v<T, ColumnMoments>;

template <typename T>
constexpr bool takes_halves = std::is_same_v<T, Attention> || std::is_same_v<T, Rope>;

/// Only on request: AMX loses more than half its speed while the core's other hardware thread is
/// busy, and a virtual machine cannot tell whether it has one.
SplitKernels requested_split_kernels(Isa isa) {
  const std::string request = environment_variable("TENON_AMX_FLOAT32");
  if (!request.empty() && request != "0" && request != "1") {
    fail(ErrorCode::invalid_argument, "TENON_AMX_FLOAT32 is {}; it must be 0 or 1",
         in_quotes(request));
  }
  return request == "1" ? split_kernels(isa) : SplitKernels();
}

int64_t fused_attention_head_size(ElementType type, int64_t head_size) {
  return type == ElementType::float32 ? head_size : 0;
}

constexpr Capabilities cpu_capabilities{.shares_host_memory = true,
                                        .max_program_length = 192,
                                        .has_quantized_gemm = true,
                                        .has_block_matmul = true,
                                        .has_grouped_block_matmul = true,
                                        .widens_halves = true,
                                        .has_interpolate = true,
                                        .scans_columns = true,
                                        .takes_columns = true,
                                        .has_wide_moments = true,
                                        .skips_rows = true,
                                        .least_fused_bytes = 16 * 1024,
                                        .fused_attention_head_size = fused_attention_head_size};

class CpuDevice : public Device {
 public:
  CpuDevice(int threads, Isa isa, bool use_bfloat16, bool takes_strips = false)
      : Device(DeviceKind::cpu, cpu_capabilities),
        machine_{{gemm_kernels(isa),
                  copy_kernels(isa),
                  transpose_kernels(isa),
                  skinny_kernels(isa),
                  sparse_kernels(isa),
                  requested_split_kernels(isa),
                  image_kernels(isa),
                  depthwise_kernels(isa),
                  row_kernels(isa),
                  state_kernels(isa),
                  attention_kernels(isa),
                  conversion_kernels(isa),
                  word_kernels(isa),
                  quantized_depthwise_kernels(isa),
                  quantized_winograd_kernels(isa),
                  finish_kernels(isa),
                  block_kernels(isa),
                  training_kernels(isa),
                  typed_kernels(isa),
                  sort_kernels(isa),
                  narrow_kernels(isa),
                  float64_kernels(isa),
                  host_kernels(isa).exponentiate},
                 threads},
        integer_machine_{with_integer_gemm(machine_.kernels, isa), threads},
        for_strips_(takes_strips ? nullptr
                                 : std::make_unique<CpuDevice>(1, isa, use_bfloat16, true)) {
    machine_.takes_strips = takes_strips;
    machine_.uses_bfloat16 = use_bfloat16 && machine_.kernels.bfloat16.multiply != nullptr;
  }

  Memory allocate(int64_t bytes) override { return allocate_long_lived(bytes); }

  Weight load_weight(const Tensor& tensor, const WeightUse& use) override {
    return cpu::load_weight(machine_, tensor, use);
  }

  std::unique_ptr<Queue> make_queue() override { return std::make_unique<Queue>(); }

  bool takes_strides(const Operation& operation) const override {
    return cpu::takes_strides(machine_, operation);
  }

  void prepare_region(const Region& region, Schedule& schedule) override {
    for (auto rest = region.operations; !rest.empty();) {
      size_t done = add_range_step(machine_, {rest, region.buffers}, schedule);
      if (done == 0) {
        done = add_mapped_reduce_step(machine_, {rest, region.buffers}, schedule);
      }
      if (done == 0) {
        done = add_depth_first_step(machine_, *for_strips_, {rest, region.buffers}, schedule);
      }
      if (done == 0) {
        add_own_step(*rest[0].operation, schedule);
      }
      rest = rest.subspan(std::max<size_t>(done, 1));
    }
  }

  Step prepare(const Operation& operation) override {
    if (std::optional<Step> step = prepare_widened(machine_, *this, operation)) {
      return std::move(*step);
    }
    const auto prepare_one = [&]<typename T>(const T& primitive) {
      if constexpr (std::is_same_v<T, MatMul>) {
        if (std::optional<Step> step = prepare_narrow(machine_, primitive, operation)) {
          return std::move(*step);
        }
      }
      if constexpr (requires { cpu::prepare(machine_, primitive, operation); }) {
        const ElementType type = operation.output().type;
        if (takes_any_type<T> || type == ElementType::float32 ||
            (takes_halves<T> && is_half(type))) {
          return cpu::prepare(machine_, primitive, operation);
        }
      }
      if constexpr (std::is_same_v<T, MatMul> || std::is_same_v<T, Convolution>) {
        if (operation.output().type == ElementType::int32) {
          return cpu::prepare(integer_machine_, primitive, operation);
        }
      }
      if constexpr (requires { prepare_float64(machine_, primitive, operation); }) {
        if (operation.output().type == ElementType::float64) {
          return prepare_float64(machine_, primitive, operation);
        }
      }
      return reference_step(operation);
    };
    return std::visit(prepare_one, operation.primitive);
  }

 private:
  Machine machine_;
  Machine integer_machine_;
  /// It has one thread.
  std::unique_ptr<CpuDevice> for_strips_;
};

}  // namespace

std::unique_ptr<Device> open_device(int threads, Isa isa, bool use_bfloat16) {
  return std::make_unique<CpuDevice>(threads, isa, use_bfloat16);
}

}  // namespace tenon::cpu
