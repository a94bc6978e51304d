#pragma once

// Timing the steps of runs. See RunOptions::profile.

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <string>
#include <vector>

#include "tenon/devices.h"
#include "tenon/export.h"
#include "tenon/tensor.h"

namespace tenon {

struct ProfileEvent {
  using Clock = std::chrono::steady_clock;

  enum class Kind : std::uint8_t {
    step,          ///< A kernel, a copy, or a node that runs on the host.
    control_flow,  ///< A node with subgraphs. Its time includes that of their steps.
    run,           ///< A whole run.
    load,
  };
  struct Operand {
    ElementType type;
    Shape shape;
  };

  Kind kind = Kind::step;
  Clock::time_point start{};
  Clock::duration duration{};
  /// The node as the user's file has it. After fusion, one node stands for several.
  std::string operator_name{};
  std::string node_name{};
  /// Tenon's operator that the node became.
  std::string kernel{};
  DeviceKind device = DeviceKind::cpu;
  /// As the kernel sees them.
  std::vector<Operand> inputs{};
  std::vector<Operand> outputs{};
  /// Tells the calling threads apart.
  int thread = 0;
  /// A step's arithmetic, and what it reads and writes. They are 0 for a node on the host.
  std::int64_t flops = 0;
  std::int64_t bytes = 0;
};

/// Collects the events of any number of runs, from any threads. It keeps the first million.
///
/// A run that is profiled on the GPU waits for each step, and replays no CUDA graph. A step's time
/// therefore includes its launch, and the run is slower than usual.
class TENON_API Profile {
 public:
  /// Adds an event of the calling thread. One without a duration ends now.
  void add(ProfileEvent event);
  /// In the order in which they ended.
  std::vector<ProfileEvent> events() const;

  /// When the profile was made, which is the trace's time 0.
  std::chrono::system_clock::time_point start_time() const { return start_time_; }

  /// Writes Chrome's trace format, which Perfetto opens, with the fields that ONNX Runtime has.
  void write_trace(const std::filesystem::path& path) const;

 private:
  std::chrono::system_clock::time_point start_time_ = std::chrono::system_clock::now();
  ProfileEvent::Clock::time_point start_ = ProfileEvent::Clock::now();
  mutable std::mutex mutex_;
  std::vector<ProfileEvent> events_;
};

}  // namespace tenon
