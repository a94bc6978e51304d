#pragma once

#include <mutex>

#include "runtime/plan_cache.h"
#include "runtime/weights.h"

namespace tenon {

/// A graph, loaded onto a device. It knows inputs and outputs by position.
class Engine {
 public:
  /// `threads` is for the operators that run on the host.
  Engine(Graph graph, std::shared_ptr<Device> device, int threads,
         std::vector<std::string> input_names, LoadedWeights& loaded);

  /// The inputs must have the types and the fixed sizes that the graph declares. It is safe from
  /// many threads at once. No output shares memory with an input, a constant or another output.
  std::vector<Datum> run(std::span<const Datum* const> inputs) const;

 private:
  /// A run keeps the graph's inputs, then each stage's outputs, in numbered slots.
  struct StageState {
    /// One for each subgraph of a node that runs on the host; null for one that cannot run.
    std::vector<std::unique_ptr<Engine>> children;
    std::vector<size_t> input_slots;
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
  struct Runner;

  /// Whether outputs may share memory with inputs, constants and each other.
  enum class Sharing : std::uint8_t { allowed, forbidden };

  void load_subgraphs(LoadedWeights& loaded);
  bool is_fresh(const Value& value, size_t stage) const;
  void assign_slots();
  void compile_kernels() const;
  std::shared_ptr<const Plan> plan_for(size_t stage, Runner& runner) const;
  void run_planned(size_t stage, Runner& runner, std::vector<Datum>& results) const;
  void run_on_host(size_t stage, const Runner& runner, std::vector<Datum>& results) const;
  std::vector<Datum> run_stages(std::span<const Datum* const> inputs, Runner& runner,
                                Sharing sharing) const;
  std::vector<Datum> run(std::span<const Datum* const> inputs, Sharing sharing) const;

  /// What one run in flight has to itself.
  struct Runner {
    Workspace workspace;
    PlanCache::Key key{};
    std::vector<const Datum*> stage_inputs{};
    std::vector<const Tensor*> stage_tensors{};
  };

  Graph graph_;
  std::shared_ptr<Device> device_;
  int threads_;
  std::vector<std::string> input_names_;
  std::vector<Stage> stages_;
  Weights weights_;
  std::vector<StageState> states_;
  std::vector<OutputSource> output_sources_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Runner>> idle_runners_;
};

}  // namespace tenon
