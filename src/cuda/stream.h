#pragma once

#include "cuda/card.h"
#include "cuda/kernels/parameters.h"
#include "device/device.h"

namespace tenon::cuda {

/// The GPU's Queue: a CUDA stream, and the little memory that its kernels share.
class Stream : public Queue {
 public:
  static constexpr int counter_count = 1024;

  /// It works on the caller's stream if there is one, and otherwise on one of its own.
  Stream(const Card& card, std::optional<void*> callers_stream);

  /// The stream that a step of this back end was launched on.
  static Stream& of(const Launch& launch) { return static_cast<Stream&>(launch.queue); }

  void* handle() const { return handle_.get(); }
  /// Where a kernel of this launch reports a number that is out of range.
  FaultChannel fault_channel(const Launch& launch) const;
  /// They are 0, and a kernel that counts on them leaves them so.
  unsigned* counters() const { return static_cast<unsigned*>(words_.get()); }

  /// Waits for the work so far, in the middle of a run.
  void wait() const;

  void enter() override;
  void leave() noexcept override;
  bool leave_running() override;
  void copy(const void* source, void* target, int64_t bytes) override;
  std::optional<StepFault> finish() override;

 private:
  Fault* fault() const { return static_cast<Fault*>(fault_.get()); }
  void clear();

  const Card& card_;
  bool is_callers_;
  std::shared_ptr<void> handle_;
  Memory fault_;
  /// The counters, then the flag that claims the fault.
  Memory words_;
  std::optional<Card::Scope> scope_;
  bool needs_wait_ = false;
};

}  // namespace tenon::cuda
