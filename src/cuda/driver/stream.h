#pragma once

#include "cuda/driver/graph_builder.h"
#include "cuda/tiles/parameters.h"
#include "device/device.h"

namespace tenon::cuda {

/// The GPU's Queue: a CUDA stream, and the little memory that its kernels share.
class Stream : public Queue {
 public:
  static constexpr int counter_count = 1024;

  /// It works on the caller's stream if there is one, and otherwise on one of its own.
  Stream(PhysicalDevice& device, std::optional<void*> callers_stream, bool uses_graphs);
  ~Stream() override;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  /// The stream that a step of this back end was launched on.
  static Stream& of(const Launch& launch) { return static_cast<Stream&>(launch.queue); }

  /// Where a kernel of this launch reports a number that is out of range.
  FaultChannel fault_channel(const Launch& launch) const;
  /// They are 0, and a kernel that counts on them leaves them so.
  unsigned* counters() const { return static_cast<unsigned*>(words_.get()); }

  void launch(void* function, const Grid& grid, void** arguments);
  /// For a library. `work` is given the stream to start its work on.
  void call(FunctionRef<void(void*)> work);

  void enter() override;
  void leave() noexcept override;
  void leave_running() override;
  bool is_callers() const override { return is_callers_; }
  void upload(const void* host, Address target, int64_t bytes) override;
  void download(Address source, void* host, int64_t bytes) override;
  void copy(Address source, Address target, int64_t bytes) override;
  void wait() override;
  bool can_replay() const override;
  Recording record(FunctionRef<void()> work) override;
  bool has_fault() const override { return fault()->raised != 0; }
  std::optional<StepFault> finish() override;

 private:
  struct Download {
    const void* staged;
    void* target;
    int64_t bytes;
  };

  void* handle() const { return handle_.get(); }
  Fault* fault() const { return static_cast<Fault*>(pinned_.get()); }
  /// Room in the pinned block until the next finish(); null if there is too little.
  std::byte* stage(int64_t bytes);
  void transfer(const void* source, void* target, int64_t bytes);
  void clear();

  PhysicalDevice& device_;
  bool is_callers_;
  bool uses_graphs_;
  std::shared_ptr<void> handle_;
  /// The fault, then the host's tensors on their way.
  Memory pinned_;
  int64_t staged_bytes_ = 0;
  std::vector<Download> downloads_;
  /// The counters, then the flag that claims the fault.
  Memory words_;
  std::optional<PhysicalDevice::Scope> scope_;
  /// Work goes there and not to the stream, while it records.
  std::optional<GraphBuilder> builder_;
  bool needs_wait_ = false;
  bool is_left_running_ = false;
};

}  // namespace tenon::cuda
