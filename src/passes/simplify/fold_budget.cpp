#include "passes/simplify/fold_budget.h"

#include <unordered_set>

#include "ops/framework/lowering.h"
#include "ops/framework/subgraph.h"
#include "primitives/cost.h"
#include "primitives/window.h"

namespace tenon {
namespace {

// A weight may be unpacked, widened, scaled and transposed, and each of those is a copy.
constexpr double base_bytes = 1 << 28;
constexpr double bytes_per_constant_byte = 64;
constexpr double base_steps = 1 << 28;
constexpr double steps_per_constant_byte = 256;
/// Arithmetic on shapes is always folded. Its cost follows the number of nodes.
constexpr double trifle = 1024;

thread_local FoldBudget* current = nullptr;

double constant_bytes_of(const Graph& graph, std::unordered_set<const void*>& seen) {
  double bytes = 0;
  for (const Node& node : graph.nodes()) {
    for (const Value* input : node.inputs) {
      if (input != nullptr && input->fact.constant &&
          seen.insert(input->fact.constant->data()).second) {
        bytes += static_cast<double>(input->fact.constant->byte_size());
      }
    }
    for (const std::shared_ptr<Subgraph>& subgraph : subgraphs_of(node.attributes)) {
      bytes += subgraph->fault ? 0 : constant_bytes_of(subgraph->graph, seen);
    }
  }
  return bytes;
}

double steps_of(const Operation& operation) {
  if (const auto* pool = std::get_if<Pool>(&operation.primitive)) {
    return static_cast<double>(operation.output().size()) *
           static_cast<double>(tap_count(pool->window));
  }
  return static_cast<double>(flops_of(operation));
}

struct Cost {
  double bytes = 0;
  double steps = 0;
};

double longest_string_in(const Inference& facts) {
  size_t longest = 0;
  for (const Fact* input : facts.inputs) {
    if (input != nullptr && input->type == ElementType::string) {
      for (const std::string_view text : input->constant.value().strings()) {
        longest = std::max(longest, text.size());
      }
    }
  }
  return static_cast<double>(longest);
}

/// The steps are not counted if the bytes pass `most_bytes`.
Cost cost_of(const Node& node, const Inference& facts, double most_bytes) {
  Recorder recorder;
  const std::vector<View> results = lower(node, recorder, facts, [&](size_t index) {
    return recorder.constant(facts.input(index).constant.value());
  });
  Cost cost;
  for (const View& result : results) {
    recorder.dense(result);
    // Strings are copied with their text.
    if (result.type == ElementType::string) {
      cost.bytes += static_cast<double>(result.size()) * longest_string_in(facts);
    }
  }
  for (const int64_t bytes : recorder.buffer_bytes()) {
    cost.bytes += static_cast<double>(bytes);
  }
  for (const auto& [buffer, tensor] : recorder.constants()) {
    cost.bytes -= static_cast<double>(tensor.byte_size());
  }
  for (const RecordedOperation& recorded : recorder.operations()) {
    cost.steps += cost.bytes > most_bytes ? 0 : steps_of(recorded.operation);
  }
  return cost;
}

}  // namespace

FoldBudget::FoldBudget(const Graph& graph) {
  if (current != nullptr) {
    return;
  }
  std::unordered_set<const void*> seen;
  const double constant_bytes = constant_bytes_of(graph, seen);
  bytes_ = base_bytes + bytes_per_constant_byte * constant_bytes;
  steps_ = base_steps + steps_per_constant_byte * constant_bytes;
  current = this;
}

FoldBudget::~FoldBudget() {
  if (current == this) {
    current = nullptr;
  }
}

bool FoldBudget::take(const Node& node, const Inference& facts) {
  if (current == nullptr) {
    fail(ErrorCode::failure, "constants are folded without a budget");
  }
  const Cost cost = cost_of(node, facts, std::max(current->bytes_, trifle));
  if (cost.bytes <= trifle && cost.steps <= trifle) {
    return true;
  }
  if (cost.bytes > current->bytes_ || cost.steps > current->steps_) {
    return false;
  }
  current->bytes_ -= cost.bytes;
  current->steps_ -= cost.steps;
  return true;
}

}  // namespace tenon
