#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "base/memory/memory.h"
#include "cuda/driver/libraries.h"

namespace tenon::cuda {

/// One GPU, with what all sessions on it share: its primary context, which PyTorch uses too, and
/// the kernels loaded so far. A GPU lives as long as the process, and is safe from many threads.
class PhysicalDevice {
 public:
  /// Throws if the GPU or any of the libraries is missing.
  static PhysicalDevice& open(int ordinal);

  /// Makes the GPU current on this thread for as long as it lives.
  class Scope {
   public:
    explicit Scope(const PhysicalDevice& device);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
  };

  /// For `tenon devices`. It creates no context.
  static std::string describe(int ordinal);

  /// As 90 for compute capability 9.0.
  int capability() const { return capability_; }
  /// See pdl_wait_then_launch() in grid.cuh.
  bool starts_kernels_early() const { return capability_ >= 90; }
  /// The most shared memory that a block may have.
  int shared_bytes() const { return shared_bytes_; }
  /// One of the driver's.
  int attribute(int name) const;
  int multiprocessors() const { return multiprocessors_; }
  void* blas_handle() const { return blas_handle_; }

  /// Frees something of the GPU's, whichever thread does it. An error is dropped: at exit the
  /// driver may be gone already.
  void release(int (*destroy)(void*), void* resource) const noexcept;

  Memory allocate(int64_t bytes) const;
  /// After the work on `stream`. It waits until the bytes are there.
  void upload(const void* host, void* target, int64_t bytes, void* stream = nullptr) const;

  /// `pinned_bytes` of host memory that the GPU reads and writes in place. Pinning is slow, so
  /// such blocks are kept for the next taker.
  static constexpr int64_t pinned_bytes = 4 << 20;
  Memory take_pinned_block();

  /// Waits for all the work on the GPU.
  void synchronize();
  /// Held while a stream captures, since waiting for the whole GPU is an error then.
  std::mutex& capture_mutex() { return capture_mutex_; }

  struct Module;
  /// A kernel, which may not be loaded yet. It lives as long as the GPU.
  struct Function {
    Module* module = nullptr;
    /// Null until it is loaded, and allowed all the shared memory that was asked for.
    std::atomic<void*> handle = nullptr;
    int shared_bytes = 0;
  };
  struct Module {
    const std::string* source = nullptr;
    void* handle = nullptr;
    std::unordered_map<std::string, Function> functions{};
  };

  /// Asks for a kernel of the module with this source. Nothing is compiled yet, so that all the
  /// kernels of a plan can be compiled side by side.
  Function& request(const std::string& source, const char* name, int shared_bytes);
  /// Compiles and loads all that has been asked for.
  void load_requested();
  /// The driver's handle. It loads what has been asked for, if it must.
  void* handle_of(Function& function);

 private:
  explicit PhysicalDevice(int ordinal);
  /// With the mutex held.
  void load(std::vector<Module*> modules);

  int cu_device_;
  void* context_ = nullptr;
  void* blas_handle_ = nullptr;
  int capability_ = 0;
  int shared_bytes_ = 0;
  int multiprocessors_ = 0;
  std::string architecture_;
  std::mutex mutex_;
  std::unordered_map<std::string, Module> modules_;
  std::vector<Module*> requested_;
  std::mutex pinned_mutex_;
  std::vector<void*> pinned_blocks_;
  std::mutex capture_mutex_;
};

}  // namespace tenon::cuda
