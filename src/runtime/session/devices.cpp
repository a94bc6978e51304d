#include "runtime/session/devices.h"

#include "base/error.h"
#include "base/os/files.h"
#include "base/threads/thread_pool.h"
#include "cpu/device/cpu_device.h"
#include "cuda/device/cuda_device.h"
#include "tenon/onnxruntime.h"

namespace tenon {

const DeviceKind default_gpu = DeviceKind::cuda;

const Backend& backend_of(DeviceKind /*kind*/) {
  return cuda::backend;
}

const char* provider_of(DeviceKind kind) {
  return kind == DeviceKind::cuda ? ort::cuda_provider : ort::cpu_provider;
}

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
  // The tests' oracle.
  if (options.device == DeviceKind::cpu && environment_variable("TENON_REFERENCE_KERNELS") == "1") {
    return cpu::open_reference_device();
  }
  std::unique_ptr<Device> host =
      cpu::open_device(thread_count(options), chosen_isa(), options.use_bfloat16);
  if (options.device != DeviceKind::cpu) {
    return backend_of(options.device).open(options, std::move(host));
  }
  return host;
}

DeviceStatus device_status(DeviceKind kind, int device_id, int threads) {
  try {
    if (kind != DeviceKind::cpu) {
      return {true, backend_of(kind).describe(device_id)};
    }
    return {true, fmt::format("{}, {} thread(s), {}", processor_name(),
                              thread_count({.threads = threads}), name_of(chosen_isa()))};
  } catch (const Error& error) {
    return {false, error.what()};
  }
}

void add_cuda_library_folders(const std::vector<std::string>& folders) {
  cuda::add_library_folders(folders);
}

}  // namespace tenon
