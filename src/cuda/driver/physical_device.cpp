#include "cuda/driver/physical_device.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/os/processor.h"
#include "base/threads/interruption.h"
#include "base/threads/thread_pool.h"
#include "cuda/jit/compiler.h"

namespace tenon::cuda {
namespace {

constexpr int oldest_capability = 75;
/// Each takes some 100 MB.
constexpr int most_compilers = 8;

int attribute_of(int cu_device, int attribute) {
  int value = 0;
  driver().check(driver().device_attribute(&value, attribute, cu_device), "query the card");
  return value;
}

/// As 90 for compute capability 9.0.
int capability_of(int cu_device) {
  return 10 * attribute_of(cu_device, Driver::attribute_major) +
         attribute_of(cu_device, Driver::attribute_minor);
}

/// The driver's handle for a GPU, once it is known that everything needed to use it is there.
int find_device(int ordinal) {
  const Driver& api = driver();
  api.require_own();
  int count = 0;
  api.check(api.device_count(&count), "count the cards");
  if (ordinal < 0 || ordinal >= count) {
    fail(ErrorCode::device_unavailable,
         "there is no card {}; the driver lists {}, numbered from 0.", ordinal, count);
  }
  int cu_device = 0;
  api.check(api.device_get(&cu_device, ordinal), "open the card");
  if (const int capability = capability_of(cu_device); capability < oldest_capability) {
    fail(ErrorCode::device_unavailable,
         "card {} has compute capability {}.{}, and Tenon needs 7.5 or newer.", ordinal,
         capability / 10, capability % 10);
  }
  architecture_for(capability_of(cu_device));
  blas_lt();
  return cu_device;
}

}  // namespace

PhysicalDevice::Scope::Scope(const PhysicalDevice& device) {
  driver().require_own();
  driver().check(driver().push_context(device.context_), "make the card current");
}

PhysicalDevice::Scope::~Scope() {
  void* context = nullptr;
  driver().pop_context(&context);
}

PhysicalDevice::PhysicalDevice(int ordinal) : cu_device_(find_device(ordinal)) {
  capability_ = capability_of(cu_device_);
  shared_bytes_ = attribute(Driver::attribute_shared_bytes);
  architecture_ = architecture_for(capability_);
  multiprocessors_ = attribute(Driver::attribute_multiprocessors);
  driver().check(driver().retain_primary_context(&context_, cu_device_), "create a context");
  const Scope scope(*this);
  blas_lt().check(blas_lt().create(&blas_handle_), "start cuBLASLt");
}

int PhysicalDevice::attribute(int name) const {
  return attribute_of(cu_device_, name);
}

PhysicalDevice& PhysicalDevice::open(int ordinal) {
  driver().require_own();
  static std::mutex mutex;
  static auto& devices = *new std::map<int, PhysicalDevice*>;
  const std::lock_guard lock(mutex);
  PhysicalDevice*& device = devices[ordinal];
  if (device == nullptr) {
    device = new PhysicalDevice(ordinal);
  }
  return *device;
}

std::string PhysicalDevice::describe(int ordinal) {
  const Driver& api = driver();
  const int cu_device = find_device(ordinal);
  std::array<char, 256> name{};
  size_t bytes = 0;
  api.check(api.device_name(name.data(), name.size() - 1, cu_device), "query the card");
  api.check(api.device_memory(&bytes, cu_device), "query the card");
  const size_t blas = blas_lt().version;
  return fmt::format("{}, sm_{}, {} GiB; driver for CUDA {}.{}; NVRTC {} ({}); cuBLASLt {}.{} ({})",
                     name.data(), capability_of(cu_device), bytes >> 30, api.version / 1000,
                     api.version % 1000 / 10, nvrtc().version, nvrtc().path, blas / 10000,
                     blas / 100 % 100, blas_lt().path);
}

void PhysicalDevice::release(int (*destroy)(void*), void* resource) const noexcept {
  if (void* context = context_; !driver().is_inherited() && driver().push_context(context) == 0) {
    destroy(resource);
    driver().pop_context(&context);
  }
}

Memory PhysicalDevice::allocate(int64_t bytes) const {
  const Scope scope(*this);
  void* address = nullptr;
  const int status = driver().allocate(&address, std::max<int64_t>(bytes, 1));
  if (status == Driver::out_of_memory) {
    fail(ErrorCode::out_of_memory, "out of GPU memory: cannot allocate {} bytes", bytes);
  }
  driver().check(status, "allocate GPU memory");
  return {address, [this](void* memory) { release(driver().free, memory); }};
}

void PhysicalDevice::upload(const void* host, void* target, int64_t bytes, void* stream) const {
  if (bytes == 0) {
    return;
  }
  const Scope scope(*this);
  driver().check(driver().copy(target, host, bytes, stream), "copy to the GPU");
  driver().check(driver().synchronize_stream(stream), "copy to the GPU");
}

Memory PhysicalDevice::take_pinned_block() {
  void* block = nullptr;
  if (const std::lock_guard lock(pinned_mutex_); !pinned_blocks_.empty()) {
    block = pinned_blocks_.back();
    pinned_blocks_.pop_back();
  }
  if (block == nullptr) {
    const Scope scope(*this);
    driver().check(driver().allocate_host(&block, pinned_bytes, Driver::host_memory_mapped),
                   "allocate pinned memory");
  }
  return {block, [this](void* memory) {
            const std::lock_guard lock(pinned_mutex_);
            pinned_blocks_.push_back(memory);
          }};
}

void PhysicalDevice::synchronize() {
  const Scope scope(*this);
  const std::lock_guard lock(capture_mutex_);
  driver().check(driver().synchronize_context(), "run on the GPU");
}

PhysicalDevice::Function& PhysicalDevice::request(const std::string& source, const char* name,
                                                  int shared_bytes) {
  const std::lock_guard lock(mutex_);
  auto& [key, module] = *modules_.try_emplace(source).first;
  Function& function = module.functions[name];
  if (function.module == nullptr || shared_bytes > function.shared_bytes) {
    module.source = &key;
    function.module = &module;
    function.shared_bytes = shared_bytes;
    function.handle = nullptr;
    requested_.push_back(&module);
  }
  return function;
}

void PhysicalDevice::load(std::vector<Module*> modules) {
  std::ranges::sort(modules);
  modules.erase(std::ranges::unique(modules).begin(), modules.end());
  // A heartbeat could ask for the mutex again.
  const Interruption shield;
  std::vector<std::string> images(modules.size());
  const int threads =
      std::clamp(static_cast<int>(modules.size()), 1, std::min(available_cores(), most_compilers));
  parallel_for(threads, std::ssize(modules), [&](int64_t index, int /*slot*/) {
    if (modules[index]->handle == nullptr) {
      images[index] = compile(*modules[index]->source, architecture_);
    }
  });
  const Driver& api = driver();
  const Scope scope(*this);
  for (size_t index = 0; index < modules.size(); ++index) {
    Module& module = *modules[index];
    if (module.handle == nullptr) {
      api.check(api.load_module(&module.handle, images[index].data()), "load a kernel");
    }
    for (auto& [name, function] : module.functions) {
      if (function.handle != nullptr) {
        continue;
      }
      void* handle = nullptr;
      api.check(api.get_function(&handle, module.handle, name.c_str()), "find a kernel");
      if (function.shared_bytes > 0) {
        api.check(api.set_function(handle, Driver::function_shared_bytes, function.shared_bytes),
                  "give a kernel its shared memory");
      }
      function.handle = handle;
    }
  }
}

void PhysicalDevice::load_requested() {
  const std::lock_guard lock(mutex_);
  load(std::exchange(requested_, {}));
}

void* PhysicalDevice::handle_of(Function& function) {
  if (void* handle = function.handle) {
    return handle;
  }
  const std::lock_guard lock(mutex_);
  // Its request may have been dropped, along with one that failed.
  requested_.push_back(function.module);
  load(std::exchange(requested_, {}));
  return function.handle;
}

}  // namespace tenon::cuda
