#include "cuda/stream.h"

namespace tenon::cuda {

Stream::Stream(const Card& card) : card_(card), fault_claimed_(card.allocate(sizeof(int))) {
  const Driver& api = driver();
  const Card::Scope scope(card);
  void* stream = nullptr;
  api.check(api.create_stream(&stream, Driver::stream_non_blocking), "create a stream");
  handle_.reset(stream, [&card](void* handle) { card.release(driver().destroy_stream, handle); });
  // Mapped host memory has one address on both sides, so a run without a fault copies nothing.
  void* report = nullptr;
  api.check(api.allocate_host(&report, sizeof(Fault), Driver::host_memory_mapped),
            "allocate pinned memory");
  fault_.reset(report, [&card](void* memory) { card.release(driver().free_host, memory); });
  clear_fault();
}

void Stream::clear_fault() {
  const int unclaimed = 0;
  card_.upload(&unclaimed, fault_claimed(), sizeof unclaimed);
  *fault() = {};
}

void Stream::wait() const {
  driver().check(driver().synchronize_stream(handle()), "run on the GPU");
}

void Stream::enter() {
  scope_.emplace(card_);
  is_idle_ = false;
}

void Stream::leave() noexcept {
  if (!is_idle_) {
    driver().synchronize_stream(handle());
  }
  scope_.reset();
}

void Stream::upload(const void* host, void* device, int64_t bytes) {
  driver().check(driver().copy_to_device(device, host, bytes, handle()), "copy to the GPU");
}

void Stream::download(const void* device, void* host, int64_t bytes) {
  driver().check(driver().copy_to_host(host, device, bytes, handle()), "copy from the GPU");
}

std::optional<IndexFault> Stream::finish() {
  is_idle_ = true;
  wait();
  const Fault report = *fault();
  if (report.raised == 0) {
    return std::nullopt;
  }
  clear_fault();
  return IndexFault{static_cast<size_t>(report.step), report.index, report.size};
}

}  // namespace tenon::cuda
