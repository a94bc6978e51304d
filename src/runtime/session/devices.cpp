#include "runtime/session/devices.h"

#include "base/error.h"
#include "base/threads/thread_pool.h"
#include "cpu/device/cpu_device.h"
#include "cuda/device/cuda_device.h"

namespace tenon {
namespace {

#ifdef __linux__
constexpr bool has_gpu_back_end = true;
#else
constexpr bool has_gpu_back_end = false;
#endif

/// What follows a call of this is dead code on other systems, and the linker leaves it out.
[[gnu::always_inline]] inline void require_gpu_back_end() {
  if (!has_gpu_back_end) {
    fail(ErrorCode::device_unavailable, "Tenon can use a GPU on Linux only");
  }
}

}  // namespace

int thread_count(const SessionOptions& options) {
  return std::min(options.threads == 0 ? available_cores() : options.threads, max_threads);
}

std::unique_ptr<Device> open_device(const SessionOptions& options) {
  if (options.threads < 0) {
    fail(ErrorCode::invalid_argument, "threads is {}; it must be positive, or 0 for all",
         options.threads);
  }
  if (options.gpu_mem_limit && *options.gpu_mem_limit <= 0) {
    fail(ErrorCode::invalid_argument, "gpu_mem_limit is {}; it must be a positive number of bytes",
         *options.gpu_mem_limit);
  }
  std::unique_ptr<Device> host =
      cpu::open_device(thread_count(options), chosen_isa(), options.use_bfloat16);
  if (options.device == DeviceKind::cuda) {
    require_gpu_back_end();
    return cuda::open_device({options.device_id, options.use_tf32,
                              options.use_tf32_in_convolutions.value_or(options.use_tf32),
                              options.cuda_stream, options.gpu_mem_limit, options.use_cuda_graphs},
                             std::move(host));
  }
  return host;
}

DeviceStatus device_status(DeviceKind kind, int device_id) {
  try {
    if (kind == DeviceKind::cuda) {
      require_gpu_back_end();
      return {true, cuda::describe_device(device_id)};
    }
    return {true, fmt::format("{}, {} thread(s), {}", processor_name(), available_cores(),
                              name_of(chosen_isa()))};
  } catch (const Error& error) {
    return {false, error.what()};
  }
}

void add_cuda_library_folders(const std::vector<std::string>& folders) {
  cuda::add_library_folders(folders);
}

}  // namespace tenon
