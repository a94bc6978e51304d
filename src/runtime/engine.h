#pragma once

#include <mutex>

#include "runtime/plan_cache.h"
#include "runtime/weights.h"

namespace tenon {

/// A graph, loaded onto a device. It knows inputs and outputs by position.
class Engine {
 public:
  Engine(Graph graph, std::unique_ptr<Device> device, std::vector<std::string> input_names);

  /// The inputs must have the types and the fixed sizes that the graph declares. It is safe from
  /// many threads at once.
  std::vector<Tensor> run(std::span<const Tensor* const> inputs) const;

 private:
  /// A run keeps the graph's inputs, then each stage's outputs, in numbered slots.
  struct StageState {
    std::vector<size_t> input_slots;
    /// The slots that no later stage and no output needs.
    std::vector<size_t> spent_slots;
    mutable PlanCache plans;
  };
  struct Runner;

  void assign_slots();
  void compile_kernels() const;
  std::shared_ptr<const Plan> plan_for(size_t stage, Runner& runner) const;
  std::vector<Tensor> run_stages(std::span<const Tensor* const> inputs, Runner& runner) const;

  /// What one run in flight has to itself.
  struct Runner {
    Workspace workspace;
    PlanCache::Key key{};
    std::vector<const Tensor*> stage_inputs{};
  };

  Graph graph_;
  std::unique_ptr<Device> device_;
  std::vector<std::string> input_names_;
  std::vector<Stage> stages_;
  Weights weights_;
  std::vector<StageState> states_;
  /// Absent for an output that is a constant.
  std::vector<std::optional<size_t>> output_slots_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Runner>> idle_runners_;
};

}  // namespace tenon
