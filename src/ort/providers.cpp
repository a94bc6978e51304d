// Execution providers: choosing between Tenon's two devices.

#include <bit>

#include <array>
#include "base/text/text.h"
#include "ort/memory.h"
#include "ort/options.h"
#include "ort/slot.h"

namespace tenon::ort {
namespace {

constexpr std::string_view stream_key = "user_compute_stream";

/// The second form of the CUDA provider's options. It is meant to be opaque, but Node's binding
/// writes ONNX Runtime's first member directly.
struct CudaOptions {
  int device_id = 0;
  /// For any later member that a client writes.
  std::array<std::byte, 252> unused{};
  Entries given{};

  Entries entries() const {
    Entries all = given;
    all["device_id"] = std::to_string(device_id);
    return all;
  }

  SessionOptions parsed() const {
    SessionOptions options;
    use_cuda_provider(options, entries());
    return options;
  }
};

void require_gpu(int device_id) {
  const DeviceStatus status = device_status(DeviceKind::cuda, device_id);
  if (!status.usable) {
    fail(ErrorCode::device_unavailable, "{} cannot be used: {}", cuda_provider, status.description);
  }
}

std::string address_of(void* stream) {
  return std::to_string(std::bit_cast<std::uintptr_t>(stream));
}

void append_cuda(Options& options, const CudaFields& fields) {
  Entries entries = {{"device_id", std::to_string(fields.device_id)}};
  // C programs often clear the structure and set only the GPU.
  if (fields.memory_limit > 0) {
    entries["gpu_mem_limit"] = std::to_string(fields.memory_limit);
  }
  if (fields.has_stream != 0) {
    entries.emplace(stream_key, address_of(fields.stream));
  }
  append_provider(options, DeviceKind::cuda, entries);
}

void append_named(Options& options, std::string_view name, const char* const* keys,
                  const char* const* values, size_t count) {
  const bool is_gpu = name == cuda_provider || name == "CUDA";
  if (!is_gpu && name != cpu_provider && name != "CPU") {
    fail(ErrorCode::invalid_argument, "Tenon has no provider {}. It has {} and {}.",
         in_quotes(name), cuda_provider, cpu_provider);
  }
  append_provider(options, is_gpu ? DeviceKind::cuda : DeviceKind::cpu,
                  entries_from(keys, values, count));
}

void update_options(CudaOptions& options, const char* const* keys, const char* const* values,
                    size_t count) {
  Entries updated = entries_from(keys, values, count);
  updated.merge(options.entries());
  // A bad value throws here, and changes nothing.
  SessionOptions parsed;
  use_cuda_provider(parsed, updated);
  options.device_id = parsed.device_id;
  options.given = std::move(updated);
}

void require_stream_key(std::string_view key) {
  if (key != stream_key) {
    fail(ErrorCode::invalid_argument, "{} is the only option that is a pointer, not {}", stream_key,
         in_quotes(key));
  }
}

void set_pointer(CudaOptions& options, std::string_view key, void* pointer) {
  require_stream_key(key);
  options.given["has_user_compute_stream"] = "1";
  options.given[std::string(key)] = address_of(pointer);
}

void* get_pointer(const CudaOptions& options, std::string_view key) {
  require_stream_key(key);
  return options.parsed().cuda_stream.value_or(nullptr);
}

char* options_as_text(const CudaOptions& options, Allocator& allocator) {
  Entries entries = cuda_provider_options(options.parsed());
  entries.insert(options.given.begin(), options.given.end());
  std::vector<std::string> parts;
  for (const auto& [key, value] : entries) {
    parts.push_back(fmt::format("{}={}", key, value));
  }
  return allocate_text(allocator, join(parts, ";"));
}

int list_providers(char**& names) {
  std::vector<std::string> usable = {cpu_provider};
  if (device_status(DeviceKind::cuda).usable) {
    usable.insert(usable.begin(), cuda_provider);
  }
  names = allocate_texts(allocator_at({}), usable);
  return static_cast<int>(usable.size());
}

void release_providers(char** names, int count) {
  Allocator& allocator = allocator_at({});
  for (char* name : listed(names, count)) {
    allocator.free(&allocator, name);
  }
  allocator.free(&allocator, static_cast<void*>(names));
}

/// Every session and tensor names its own GPU, so this one is only handed back.
thread_local int current_gpu = 0;

void set_current_gpu(int device_id) {
  require_gpu(device_id);
  current_gpu = device_id;
}

int get_current_gpu() {
  require_gpu(current_gpu);
  return current_gpu;
}

void append_cpu(Options& options, int /*uses_arena*/) {
  append_provider(options, DeviceKind::cpu, {});
}

void append_gpu(Options& options, int device_id) {
  append_provider(options, DeviceKind::cuda, {{"device_id", std::to_string(device_id)}});
}

}  // namespace

void append_provider(Options& options, DeviceKind device, const Entries& provider_options) {
  SessionOptions chosen = options.settings.options;
  if (device == DeviceKind::cuda) {
    use_cuda_provider(chosen, provider_options);
    require_gpu(chosen.device_id);
  }
  if (!options.has_provider) {
    options.settings.options = std::move(chosen);
    options.has_provider = true;
  }
}

Slots provider_slots() {
  return {
      checked<list_providers>("GetAvailableProviders"),
      checked<release_providers>("ReleaseAvailableProviders"),
      checked<append_named>("SessionOptionsAppendExecutionProvider"),
      checked<append_cuda>("SessionOptionsAppendExecutionProvider_CUDA"),
      checked("SessionOptionsAppendExecutionProvider_CUDA_V2",
              [](Options& options, const CudaOptions& cuda) {
                append_provider(options, DeviceKind::cuda, cuda.entries());
              }),
      checked("CreateCUDAProviderOptions", [] { return owned(CudaOptions()); }),
      checked<update_options>("UpdateCUDAProviderOptions"),
      checked<set_pointer>("UpdateCUDAProviderOptionsWithValue"),
      checked<get_pointer>("GetCUDAProviderOptionsByName"),
      checked<options_as_text>("GetCUDAProviderOptionsAsString"),
      releases<CudaOptions>("ReleaseCUDAProviderOptions"),
      checked<set_current_gpu>("SetCurrentGpuDeviceId"),
      checked<get_current_gpu>("GetCurrentGpuDeviceId"),
  };
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" TENON_API Status* OrtSessionOptionsAppendExecutionProvider_CPU(Options* options,
                                                                          int uses_arena) {
  return Guard<Named<append_cpu>>::call(options, uses_arena);
}

extern "C" TENON_API Status* OrtSessionOptionsAppendExecutionProvider_CUDA(Options* options,
                                                                           int device_id) {
  return Guard<Named<append_gpu>>::call(options, device_id);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace tenon::ort
