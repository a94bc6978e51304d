#pragma once

#include <mutex>

#include "runtime/execute/placement.h"
#include "runtime/execute/workspace.h"
#include "runtime/memory/output_pool.h"
#include "runtime/memory/weights.h"
#include "runtime/plan/plan_cache.h"

namespace tenon {

struct HostKernels;

/// A graph, loaded onto a device. It knows inputs and outputs by position.
class Engine {
 public:
  /// `threads` is for the operators that run on the host.
  Engine(Graph graph, std::shared_ptr<Device> device, int threads,
         std::vector<std::string> input_names, LoadedWeights& loaded);
  /// For plan() and run_segment(), in place of run(). See cut_into_segments().
  Engine(Graph graph, std::shared_ptr<Device> device, std::span<const size_t> output_counts,
         std::vector<std::string> input_names, LoadedWeights loaded = {});

  /// The inputs must have the types and the fixed sizes that the graph declares. It is safe from
  /// many threads at once. No output shares memory with an input, a constant or another output.
  /// With a placement, it gives only the outputs that are wanted.
  std::vector<Datum> run(std::span<const Datum* const> inputs, Placement* placement = nullptr,
                         const RunOptions& options = {}) const;

  /// All the segments are planned as one, so what passes between them keeps its layout and is not
  /// copied, and a later one reuses the memory that is no longer needed.
  std::shared_ptr<const Plan> plan(std::span<const Shape> input_shapes) const;
  /// There is one of the device's buffers for each endpoint, which may be null if the segment does
  /// not use it. On a queue of the caller's it does not wait, and a later call throws what its
  /// steps have found.
  void run_segment(const std::shared_ptr<const Plan>& plan, size_t segment,
                   std::span<void* const> buffers) const;

  /// Waits for the runs that did not wait themselves, and throws what their steps found.
  void synchronize() const;

 private:
  class Run;
  struct StageOutput {
    /// The output of the graph that it is handed over as, without a copy.
    std::optional<size_t> graph_output;
    bool has_other_readers = false;
    /// A later stage reads it on a device with memory of its own, so it stays there.
    bool stays_on_device = false;
  };
  /// A run keeps the graph's inputs, then each stage's outputs, in numbered slots.
  struct StageState {
    /// One for each subgraph of a node that runs on the host; null for one that cannot run.
    std::vector<std::unique_ptr<Engine>> children;
    std::vector<size_t> input_slots;
    /// For each input of a node that runs on the host, which of the stage's inputs it is.
    std::vector<size_t> node_inputs;
    std::vector<StageOutput> outputs;
    /// The slots that no later stage and no output needs.
    std::vector<size_t> spent_slots;
    mutable PlanCache plans;
  };
  struct OutputSource {
    /// Absent for a constant.
    std::optional<size_t> slot;
    /// A plan made it for this output alone, so it can be handed over without a copy.
    bool is_fresh = false;
  };

  /// Whether outputs may share memory with inputs, constants and each other.
  enum class Sharing : std::uint8_t { allowed, forbidden };

  void load_subgraphs(LoadedWeights& loaded);
  bool is_fresh(const Value& value, size_t stage) const;
  void assign_slots();
  void note_node_inputs();
  void note_readers();
  void note_device_readers();
  void compile_kernels() const;
  std::vector<Datum> run(std::span<const Datum* const> inputs, Sharing sharing,
                         Placement* placement, const RunOptions& options) const;

  /// What one run in flight has to itself.
  struct Runner {
    explicit Runner(Device& device) : workspace(device) {}

    Workspace workspace;
    OutputPool outputs{};
    PlanCache::Key key{};
    std::vector<const Datum*> stage_inputs{};
    std::vector<Endpoint> endpoints{};
    std::vector<bool> slot_is_on_device{};
    std::vector<ByteRange> input_ranges{};
  };

  std::unique_ptr<Runner> take_runner() const;
  void give_back(std::unique_ptr<Runner> runner) const;

  Graph graph_;
  std::shared_ptr<Device> device_;
  int threads_ = 1;
  const HostKernels* host_kernels_ = nullptr;
  std::vector<std::string> input_names_;
  std::vector<Stage> stages_;
  Weights weights_;
  std::vector<StageState> states_;
  std::vector<OutputSource> output_sources_;
  /// For each input, how many times its elements are read.
  std::vector<int> input_readers_;
  /// synchronize() holds the mutex while it waits for a GPU, which no forked child can use anyway.
  mutable std::mutex gpu_mutex_;
  std::mutex& mutex_ = device_->shares_host_memory() ? fork_safe_mutex() : gpu_mutex_;
  mutable std::uint64_t runs_ = 0;
  mutable std::vector<std::unique_ptr<Runner>> idle_runners_;
};

}  // namespace tenon
