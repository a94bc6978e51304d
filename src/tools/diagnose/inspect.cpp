#include "base/memory/lack_of_memory.h"
#include "ops/operator.h"
#include "passes/lineage.h"
#include "primitives/cost.h"
#include "runtime/plan/planner.h"
#include "runtime/session/arguments.h"
#include "runtime/session/conditions.h"
#include "runtime/session/devices.h"
#include "runtime/session/rewriting.h"
#include "tools/diagnose/watched_run.h"

namespace tenon {
namespace {

/// Rewrites the model, and tells which of its nodes became one.
std::vector<Fusion> fuse(onnx::Model& model, const SessionOptions& options,
                         Capabilities capabilities) {
  // A node that leaves out rows replaces none, so it would seem to be part of its reader.
  capabilities.skips_rows = false;
  Lineage lineage(model.graph);
  const std::optional<precision::Mixing> mixing = rewrite_model(model, options, capabilities);
  lineage.trace(mixing);
  std::vector<Fusion> fusions;
  for (const Node& node : model.graph.nodes()) {
    Fusion fusion{std::string(node.op->name), {}};
    for (const Origin& origin : lineage.origins_of(node)) {
      fusion.nodes.push_back({origin.operator_name, origin.node_name});
    }
    if (fusion.nodes.size() > 1) {
      fusions.push_back(std::move(fusion));
    }
  }
  return fusions;
}

/// Plans each stage whose sizes follow from the inputs.
class Estimator {
 public:
  Estimator(onnx::Model& model, const NamedData& inputs) : model_(model) {
    cost_.inputs = describe_each(inputs);
    const std::vector<Datum> data = arrange_inputs(model, inputs);
    for (size_t index = 0; index < data.size(); ++index) {
      if (data[index].kind() == Datum::Kind::tensor) {
        hold(model.graph.inputs()[index], Fact::of_constant(data[index].tensor()));
      }
    }
  }

  RunCost estimate(Device& device) && {
    for (const Value& value : model_.graph.values()) {
      cost_.weight_bytes += value.is_constant() ? value.fact.byte_size() : 0;
    }
    const std::vector<Stage> stages = split_into_stages(model_.graph);
    LoadedWeights loaded;
    const Weights weights(model_.graph, stages, device, loaded);
    int64_t arena_bytes = 0;
    for (const Stage& stage : stages) {
      const std::optional<std::vector<Fact>> facts = inputs_of(stage);
      if (!facts) {
        cost_.is_complete = false;
        continue;
      }
      const auto plan = make_plan(stage, *facts, weights, device, input_names_of(model_));
      arena_bytes = std::max(arena_bytes, plan->arena_bytes);
      for (const PlannedOperation& planned : plan->operations) {
        cost_.flops += flops_of(*planned.operation);
      }
      for (size_t index = 0; index < stage.outputs.size(); ++index) {
        const Plan::Output& output = plan->outputs[index];
        hold(stage.outputs[index], output.constant ? Fact::of_constant(*output.constant)
                                                   : Fact::of_shape(output.type, output.shape));
      }
    }
    cost_.working_bytes += arena_bytes;
    return std::move(cost_);
  }

 private:
  void hold(const Value* value, Fact fact) {
    cost_.working_bytes += fact.byte_size();
    known_[value] = std::move(fact);
  }

  std::optional<std::vector<Fact>> inputs_of(const Stage& stage) const {
    std::vector<Fact> facts;
    for (const auto& [value, decides_shapes] : stage.inputs) {
      const auto found = known_.find(value);
      if (found == known_.end() || (decides_shapes && !found->second.constant)) {
        return std::nullopt;
      }
      facts.push_back(found->second);
      if (!decides_shapes) {
        facts.back().constant.reset();
      }
    }
    return stage.runs_on_host ? std::nullopt : std::optional(facts);
  }

  onnx::Model& model_;
  std::map<const Value*, Fact> known_;
  RunCost cost_;
};

Inspection summarize(const Session& session) {
  return {session.info(), session.inputs(), session.optional_inputs(), session.outputs()};
}

}  // namespace

Inspection inspect(const std::filesystem::path& path, const Trial& trial) try {
  // The CPU tells all that does not depend on the device, and needs no GPU.
  const bool is_for_gpu = trial.options.device != DeviceKind::cpu;
  SessionOptions on_cpu = trial.options;
  on_cpu.device = DeviceKind::cpu;
  on_cpu.precision = is_for_gpu ? Precision::as_stored : on_cpu.precision;
  Inspection inspection = summarize(Session(path, on_cpu));

  const auto scope = Conditions(on_cpu).for_load();
  const std::unique_ptr<Device> device = open_device(on_cpu);
  onnx::Model model = onnx::read_model(path, on_cpu);
  inspection.fusions = fuse(model, on_cpu, device->capabilities());
  try {
    inspection.cost = Estimator(model, inputs_for(trial, model.inputs)).estimate(*device);
  } catch (const Error&) {
    // Sizes that nobody asked for need not suit the model.
    if (!trial.inputs.empty() || !trial.sizes.axes.empty() || !trial.sizes.shapes.empty()) {
      throw;
    }
  }
  if (is_for_gpu) {
    model = onnx::read_model(path, trial.options);
    inspection.fusions = fuse(model, trial.options, backend_of(trial.options.device).capabilities);
    GpuInspection on_gpu = inspect_for_gpu(path, trial.options);
    inspection.info.run_operators = std::move(on_gpu.run_operators);
    inspection.host_nodes = std::move(on_gpu.host_nodes);
  }
  return inspection;
} catch (...) {
  rethrow_lack_of_memory_as_error();
}

}  // namespace tenon
