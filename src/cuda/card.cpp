#include "cuda/card.h"

#include "base/error.h"
#include "cuda/compiler.h"

namespace tenon::cuda {
namespace {

constexpr int oldest_capability = 75;

int attribute_of(int device, int attribute) {
  int value = 0;
  driver().check(driver().device_attribute(&value, attribute, device), "query the card");
  return value;
}

/// As 90 for compute capability 9.0.
int capability_of(int device) {
  return 10 * attribute_of(device, Driver::attribute_major) +
         attribute_of(device, Driver::attribute_minor);
}

/// The driver's handle for a card, once it is known that everything needed to use it is there.
int find_device(int ordinal) {
  const Driver& api = driver();
  int count = 0;
  api.check(api.device_count(&count), "count the cards");
  if (ordinal < 0 || ordinal >= count) {
    fail(ErrorCode::device_unavailable,
         "there is no card {}; the driver lists {}, numbered from 0.", ordinal, count);
  }
  int device = 0;
  api.check(api.device_get(&device, ordinal), "open the card");
  if (const int capability = capability_of(device); capability < oldest_capability) {
    fail(ErrorCode::device_unavailable,
         "card {} has compute capability {}.{}, and Tenon needs 7.5 or newer.", ordinal,
         capability / 10, capability % 10);
  }
  nvrtc();
  blas_lt();
  return device;
}

}  // namespace

Card::Scope::Scope(const Card& card) {
  driver().check(driver().push_context(card.context_), "make the card current");
}

Card::Scope::~Scope() {
  void* context = nullptr;
  driver().pop_context(&context);
}

Card::Card(int ordinal) {
  const int device = find_device(ordinal);
  capability_ = capability_of(device);
  shared_bytes_ = attribute_of(device, Driver::attribute_shared_bytes);
  // The suffix turns on Hopper's own instructions.
  architecture_ = fmt::format("sm_{}{}", capability_, capability_ == 90 ? "a" : "");
  multiprocessors_ = attribute_of(device, Driver::attribute_multiprocessors);
  driver().check(driver().retain_primary_context(&context_, device), "create a context");
  const Scope scope(*this);
  blas_lt().check(blas_lt().create(&blas_handle_), "start cuBLASLt");
}

Card& Card::open(int ordinal) {
  static std::mutex mutex;
  static auto& cards = *new std::map<int, Card*>;
  const std::lock_guard lock(mutex);
  Card*& card = cards[ordinal];
  if (card == nullptr) {
    card = new Card(ordinal);
  }
  return *card;
}

std::string Card::describe(int ordinal) {
  const Driver& api = driver();
  const int device = find_device(ordinal);
  std::array<char, 256> name{};
  size_t bytes = 0;
  api.check(api.device_name(name.data(), name.size() - 1, device), "query the card");
  api.check(api.device_memory(&bytes, device), "query the card");
  const size_t blas = blas_lt().version;
  return fmt::format("{}, sm_{}, {} GiB; driver for CUDA {}.{}; NVRTC {} ({}); cuBLASLt {}.{} ({})",
                     name.data(), capability_of(device), bytes >> 30, api.version / 1000,
                     api.version % 1000 / 10, nvrtc().version, nvrtc().path, blas / 10000,
                     blas / 100 % 100, blas_lt().path);
}

void Card::release(int (*destroy)(void*), void* resource) const noexcept {
  if (void* context = context_; driver().push_context(context) == 0) {
    destroy(resource);
    driver().pop_context(&context);
  }
}

Memory Card::allocate(int64_t bytes) const {
  const Scope scope(*this);
  void* address = nullptr;
  const int status = driver().allocate(&address, std::max<int64_t>(bytes, 1));
  if (status == Driver::out_of_memory) {
    fail(ErrorCode::out_of_memory, "out of GPU memory: cannot allocate {} bytes", bytes);
  }
  driver().check(status, "allocate GPU memory");
  return {address, [this](void* memory) { release(driver().free, memory); }};
}

void Card::upload(const void* host, void* device, int64_t bytes) const {
  if (bytes == 0) {
    return;
  }
  const Scope scope(*this);
  driver().check(driver().copy(device, host, bytes, nullptr), "copy to the GPU");
  driver().check(driver().synchronize_stream(nullptr), "copy to the GPU");
}

void* Card::function(const std::string& source, const char* name, int shared_bytes) {
  const Scope scope(*this);
  const std::lock_guard lock(mutex_);
  void*& module = modules_[source];
  if (module == nullptr) {
    const std::string image = compile(source, architecture_);
    driver().check(driver().load_module(&module, image.data()), "load a kernel");
  }
  void* kernel = nullptr;
  driver().check(driver().get_function(&kernel, module, name), "find a kernel");
  if (shared_bytes > 0) {
    driver().check(driver().set_function(kernel, Driver::function_shared_bytes, shared_bytes),
                   "give a kernel its shared memory");
  }
  return kernel;
}

}  // namespace tenon::cuda
