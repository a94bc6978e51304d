#include "runtime/execute/profile_events.h"

#include "ops/framework/subgraph.h"
#include "ops/operator.h"
#include "primitives/cost.h"

namespace tenon {
namespace {

using Operands = std::vector<ProfileEvent::Operand>;

ProfileEvent event_of(const Node& node) {
  return {.operator_name = node.origin.operator_name,
          .node_name = node.origin.node_name,
          .kernel = std::string(node.op->name)};
}

Operands operands_of(const std::vector<Layout>& layouts) {
  Operands operands;
  for (const Layout& layout : layouts) {
    if (layout.is_present()) {
      operands.push_back({layout.type, layout.shape});
    }
  }
  return operands;
}

/// What the last of a step's operations takes from the one before it, and so need not pass through
/// memory.
int64_t bytes_handed_on(std::span<const PlannedOperation> parts) {
  if (parts.size() < 2) {
    return 0;
  }
  const PlannedOperation& maker = parts[parts.size() - 2];
  const std::span<const Place> inputs =
      std::span(parts.back().places).first(parts.back().operation->inputs.size());
  const Layout& made = maker.operation->outputs.back();
  const bool is_read = std::ranges::count(inputs, maker.places.back()) > 0;
  return is_read ? 2 * made.size() * width_of(made.type) : 0;
}

void add_if_tensor(Operands& operands, const Datum* datum) {
  if (datum != nullptr && datum->kind() == Datum::Kind::tensor) {
    operands.push_back({datum->tensor().type(), datum->tensor().shape()});
  }
}

}  // namespace

ProfileEvent start_event(const Plan& plan, const Plan::PlannedStep& step, DeviceKind device) {
  const PlannedOperation& first = plan.operations[step.operation];
  const PlannedOperation& last = plan.operations[step.operation + step.step->operation_count - 1];
  ProfileEvent event = event_of(*first.node);
  if (step.step->kept_outputs != 0) {
    const auto flops = [](const PlannedOperation& part) { return flops_of(*part.operation); };
    event = event_of(*std::ranges::max_element(&first, &last + 1, {}, flops)->node);
    event.kernel = "DepthFirst";
  }
  event.device = device;
  event.inputs = operands_of(first.operation->inputs);
  event.outputs = operands_of(last.operation->outputs);
  for (const PlannedOperation* part = &first; part <= &last; ++part) {
    event.flops += flops_of(*part->operation);
    event.bytes += bytes_moved_by(*part->operation) - bytes_handed_on({&first, part + 1});
  }
  event.start = ProfileEvent::Clock::now();
  return event;
}

ProfileEvent start_event(const Computation& computation) {
  ProfileEvent event = event_of(computation.node);
  if (!subgraphs_of(computation.attributes()).empty()) {
    event.kind = ProfileEvent::Kind::control_flow;
  }
  for (const Datum* input : computation.inputs) {
    add_if_tensor(event.inputs, input);
  }
  event.start = ProfileEvent::Clock::now();
  return event;
}

void add_outputs(ProfileEvent& event, std::span<const Datum> outputs) {
  for (const Datum& output : outputs) {
    add_if_tensor(event.outputs, &output);
  }
}

}  // namespace tenon
