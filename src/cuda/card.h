#pragma once

#include <map>
#include <mutex>

#include "base/memory.h"
#include "cuda/libraries.h"

namespace tenon::cuda {

/// One GPU, with what all sessions on it share: its primary context, which PyTorch uses too, and
/// the kernels loaded so far. A card lives as long as the process, and is safe from many threads.
class Card {
 public:
  /// Throws if the card or any of the libraries is missing.
  static Card& open(int ordinal);

  /// Makes the card current on this thread for as long as it lives.
  class Scope {
   public:
    explicit Scope(const Card& card);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
  };

  /// For `tenon devices`. It creates no context.
  static std::string describe(int ordinal);

  /// As 90 for compute capability 9.0.
  int capability() const { return capability_; }
  /// The most shared memory that a block may have.
  int shared_bytes() const { return shared_bytes_; }
  int multiprocessors() const { return multiprocessors_; }
  void* blas_handle() const { return blas_handle_; }

  /// Frees something of the card's, whichever thread does it. An error is dropped: at exit the
  /// driver may be gone already.
  void release(int (*destroy)(void*), void* resource) const noexcept;

  Memory allocate(int64_t bytes) const;
  /// Waits until the bytes are there.
  void upload(const void* host, void* device, int64_t bytes) const;

  /// A kernel of the module with this source, which is compiled and loaded if it is new.
  void* function(const std::string& source, const char* name, int shared_bytes);

 private:
  explicit Card(int ordinal);

  void* context_ = nullptr;
  void* blas_handle_ = nullptr;
  int capability_ = 0;
  int shared_bytes_ = 0;
  int multiprocessors_ = 0;
  std::string architecture_;
  std::mutex mutex_;
  std::map<std::string, void*> modules_;
};

}  // namespace tenon::cuda
