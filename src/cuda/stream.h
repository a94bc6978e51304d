#pragma once

#include "cuda/card.h"
#include "cuda/kernels/parameters.h"
#include "device/device.h"

namespace tenon::cuda {

/// The GPU's Queue: a CUDA stream, and the place where its kernels report a bad index.
class Stream : public Queue {
 public:
  explicit Stream(const Card& card);

  /// The stream that a step of this back end was launched on.
  static Stream& of(const Launch& launch) { return static_cast<Stream&>(launch.queue); }

  void* handle() const { return handle_.get(); }
  Fault* fault() const { return static_cast<Fault*>(fault_.get()); }
  int* fault_claimed() const { return static_cast<int*>(fault_claimed_.get()); }

  /// Waits for the work so far, in the middle of a run.
  void wait() const;

  void enter() override;
  void leave() noexcept override;
  void upload(const void* host, void* device, int64_t bytes) override;
  void download(const void* device, void* host, int64_t bytes) override;
  std::optional<IndexFault> finish() override;

 private:
  void clear_fault();

  const Card& card_;
  std::shared_ptr<void> handle_;
  Memory fault_;
  Memory fault_claimed_;
  std::optional<Card::Scope> scope_;
  bool is_idle_ = true;
};

}  // namespace tenon::cuda
