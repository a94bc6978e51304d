#include "cuda/driver/stream.h"

#include <cstring>

#include "cuda/driver/libraries.h"
#include "tenon/error.h"

namespace tenon::cuda {
namespace {

using Words = std::array<unsigned, Stream::counter_count + 1>;

/// The GPU fetches one piece of an upload while the host stages the next.
constexpr int64_t upload_piece_bytes = 512 << 10;

}  // namespace

Stream::Stream(PhysicalDevice& device, std::optional<void*> callers_stream, bool uses_graphs)
    : device_(device),
      is_callers_(callers_stream),
      uses_graphs_(uses_graphs),
      pinned_(device.take_pinned_block()),
      words_(device.allocate(sizeof(Words))) {
  const Driver& api = driver();
  const PhysicalDevice::Scope scope(device);
  if (callers_stream) {
    handle_.reset(*callers_stream, [](void*) {});
  } else {
    // It keeps its order with the default stream, where a caller's own work is as a rule.
    void* stream = nullptr;
    api.check(api.create_stream(&stream, 0), "create a stream");
    handle_.reset(stream,
                  [&device](void* handle) { device.release(driver().destroy_stream, handle); });
  }
  clear();
}

Stream::~Stream() {
  // A kernel could still report to the pinned block, and freeing memory is not promised to wait for
  // it. The whole GPU is waited for, since the caller may have destroyed its stream.
  try {
    if (is_left_running_) {
      device_.synchronize();
    }
  } catch (const std::exception&) {
    return;  // The GPU runs nothing more.
  }
}

void Stream::clear() {
  const Words zeros{};
  device_.upload(zeros.data(), words_.get(), sizeof zeros);
  *fault() = {};
}

FaultChannel Stream::fault_channel(const Launch& launch) const {
  return {fault(), counters() + counter_count, launch.origin};
}

void Stream::launch(void* function, const Grid& grid, void** arguments) {
  if (builder_) {
    builder_->add_kernel(function, grid, arguments);
    return;
  }
  std::array<Driver::LaunchAttribute, 2> attributes = {
      {{Driver::launch_early, {1}},
       {Driver::launch_cluster, {static_cast<unsigned>(grid.cluster_blocks), 1, 1}}}};
  const unsigned attribute_count = grid.cluster_blocks > 1 ? 2 : 1;
  const Driver::LaunchConfig config{{static_cast<unsigned>(grid.blocks), 1, 1},
                                    {static_cast<unsigned>(grid.threads), 1, 1},
                                    static_cast<unsigned>(grid.shared_bytes),
                                    handle(),
                                    attributes.data(),
                                    device_.starts_kernels_early() ? attribute_count : 0};
  driver().check(driver().launch(&config, function, arguments, nullptr), "launch a kernel");
}

void Stream::call(FunctionRef<void(void*)> work) {
  if (builder_) {
    builder_->add_call(work);
  } else {
    work(handle());
  }
}

void Stream::wait() {
  driver().check(driver().synchronize_stream(handle()), "run on the GPU");
  for (const auto& [staged, target, bytes] : downloads_) {
    std::memcpy(target, staged, bytes);
  }
  downloads_.clear();
}

void Stream::enter() {
  scope_.emplace(device_);
  needs_wait_ = true;
  staged_bytes_ = 0;
  downloads_.clear();
}

void Stream::leave() noexcept {
  if (needs_wait_) {
    driver().synchronize_stream(handle());
  }
  scope_.reset();
}

void Stream::leave_running() {
  needs_wait_ = false;
  is_left_running_ = true;
}

void Stream::transfer(const void* source, void* target, int64_t bytes) {
  call([&](void* stream) {
    driver().check(driver().copy(target, source, bytes, stream), "copy GPU memory");
  });
}

std::byte* Stream::stage(int64_t bytes) {
  static_assert(sizeof(Fault) <= buffer_alignment);
  const int64_t start = buffer_alignment + staged_bytes_;
  if (bytes > PhysicalDevice::pinned_bytes - start) {
    return nullptr;
  }
  staged_bytes_ += round_up(bytes, buffer_alignment);
  return static_cast<std::byte*>(pinned_.get()) + start;
}

/// The driver stages what is too large for the block, and its fixed cost no longer matters there.
void Stream::upload(const void* host, Address target, int64_t bytes) {
  std::byte* staged = stage(bytes);
  if (staged == nullptr) {
    transfer(host, target.pointer(), bytes);
    return;
  }
  for (int64_t first = 0; first < bytes; first += upload_piece_bytes) {
    const int64_t piece = std::min(upload_piece_bytes, bytes - first);
    std::memcpy(staged + first, static_cast<const std::byte*>(host) + first, piece);
    transfer(staged + first, (target + first).pointer(), piece);
  }
}

void Stream::download(Address source, void* host, int64_t bytes) {
  std::byte* staged = stage(bytes);
  transfer(source.pointer(), staged == nullptr ? host : staged, bytes);
  if (staged != nullptr) {
    downloads_.push_back({staged, host, bytes});
  }
}

void Stream::copy(Address source, Address target, int64_t bytes) {
  transfer(source.pointer(), target.pointer(), bytes);
}

/// A graph cannot be launched into a capture of the caller's.
bool Stream::can_replay() const {
  int status = 0;
  return uses_graphs_ && (!is_callers_ || (driver().is_capturing(handle(), &status) == 0 &&
                                           status == Driver::not_capturing));
}

Recording Stream::record(FunctionRef<void()> work) {
  std::shared_ptr<void> graph;
  try {
    builder_.emplace(device_);
    work();
    graph = builder_->finish();
  } catch (const Error&) {
    // Plain launches still work.
    builder_.reset();
    return {};
  }
  builder_.reset();
  return [this, graph] {
    driver().check(driver().launch_graph(graph.get(), handle()), "launch a CUDA graph");
  };
}

std::optional<StepFault> Stream::finish() {
  static_assert(static_cast<int>(RangeFault::Kind::position) ==
                static_cast<int>(FaultKind::position));
  needs_wait_ = false;
  is_left_running_ = false;
  wait();
  // Mapped host memory has one address on both sides, so a run without a fault copies nothing.
  const Fault report = *fault();
  if (report.raised == 0) {
    return std::nullopt;
  }
  clear();
  return StepFault{report.origin,
                   {static_cast<RangeFault::Kind>(report.kind), report.number, report.limit}};
}

}  // namespace tenon::cuda
