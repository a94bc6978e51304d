#include "cuda/stream.h"

#include "cuda/libraries.h"

namespace tenon::cuda {
namespace {

using Words = std::array<unsigned, Stream::counter_count + 1>;

}  // namespace

Stream::Stream(const Card& card, std::optional<void*> callers_stream)
    : card_(card), is_callers_(callers_stream), words_(card.allocate(sizeof(Words))) {
  const Driver& api = driver();
  const Card::Scope scope(card);
  if (callers_stream) {
    handle_.reset(*callers_stream, [](void*) {});
  } else {
    // It keeps its order with the default stream, where a caller's own work is as a rule.
    void* stream = nullptr;
    api.check(api.create_stream(&stream, 0), "create a stream");
    handle_.reset(stream, [&card](void* handle) { card.release(driver().destroy_stream, handle); });
  }

  // Mapped host memory has one address on both sides, so a run without a fault copies nothing.
  void* report = nullptr;
  api.check(api.allocate_host(&report, sizeof(Fault), Driver::host_memory_mapped),
            "allocate pinned memory");
  fault_.reset(report, [&card](void* memory) { card.release(driver().free_host, memory); });
  clear();
}

void Stream::clear() {
  const Words zeros{};
  card_.upload(zeros.data(), words_.get(), sizeof zeros);
  *fault() = {};
}

FaultChannel Stream::fault_channel(const Launch& launch) const {
  return {fault(), counters() + counter_count, launch.origin};
}

void Stream::wait() const {
  driver().check(driver().synchronize_stream(handle()), "run on the GPU");
}

void Stream::enter() {
  scope_.emplace(card_);
  needs_wait_ = true;
}

void Stream::leave() noexcept {
  if (needs_wait_) {
    driver().synchronize_stream(handle());
  }
  scope_.reset();
}

/// On streams of Tenon's own, nothing would keep two runs in order.
bool Stream::leave_running() {
  needs_wait_ = !is_callers_;
  return is_callers_;
}

void Stream::copy(const void* source, void* target, int64_t bytes) {
  driver().check(driver().copy(target, source, bytes, handle()), "copy GPU memory");
}

std::optional<StepFault> Stream::finish() {
  static_assert(static_cast<int>(RangeFault::Kind::position) ==
                static_cast<int>(FaultKind::position));
  needs_wait_ = false;
  wait();
  const Fault report = *fault();
  if (report.raised == 0) {
    return std::nullopt;
  }
  clear();
  return StepFault{report.origin,
                   {static_cast<RangeFault::Kind>(report.kind), report.number, report.limit}};
}

}  // namespace tenon::cuda
