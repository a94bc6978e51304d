#include "runtime/plan/stages.h"

#include <algorithm>

#include "ops/operator.h"

namespace tenon {
namespace {

constexpr int no_stage = -1;

struct ValueState {
  /// The stage that makes it.
  int stage = no_stage;
  /// Its elements can be had while planning, without running anything.
  bool plannable = false;
  bool exported = false;
  /// The last stage that listed it as an input, and the last whose shapes it decides.
  int listed_in = no_stage;
  int decides_in = no_stage;
};

class Splitter {
 public:
  explicit Splitter(const Graph& graph) : graph_(graph), states_(graph.value_count()) {}

  std::vector<Stage> split() && {
    // The host draws its keys first, where that cuts no plan in two.
    for (const bool is_first : {true, false}) {
      for (const Node& node : graph_.nodes()) {
        if (is_first == (node.op->compute != nullptr && node.inputs.empty())) {
          place(node);
        }
      }
    }
    for (int index = 0; index < std::ssize(stages_); ++index) {
      mark_shape_deciders(index);
      list_inputs(index);
    }
    for (const Value* output : graph_.outputs()) {
      export_value(output);
    }
    return std::move(stages_);
  }

 private:
  int current_stage() const { return static_cast<int>(stages_.size()) - 1; }

  bool is_plannable(const Value* value) const {
    return value == nullptr || value->is_constant() || states_[value->id].plannable;
  }

  void place(const Node& node) {
    bool waits_for_data = false;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const Value* input = node.inputs[index];
      if (node.op->is_shape_input(index) && !is_plannable(input)) {
        waits_for_data = waits_for_data || states_[input->id].stage == current_stage();
        states_[input->id].plannable = true;
      }
    }
    const bool on_host = node.op->compute != nullptr;
    if (stages_.empty() || waits_for_data || on_host || stages_.back().runs_on_host) {
      stages_.emplace_back().runs_on_host = on_host;
    }
    stages_.back().members.push_back({&node});
    const bool plannable =
        node.op->reads_only_shapes ||
        std::ranges::all_of(node.inputs, [&](const Value* input) { return is_plannable(input); });
    for (const Value* output : node.outputs) {
      states_[output->id] = {.stage = current_stage(), .plannable = plannable && !on_host};
    }
  }

  /// Walks backwards from the inputs that decide shapes to all that they are computed from.
  void mark_shape_deciders(int stage) {
    std::vector<Stage::Member>& members = stages_[stage].members;
    const auto decides = [&](const Value* value) { return states_[value->id].decides_in == stage; };
    for (size_t position = members.size(); position > 0; --position) {
      Stage::Member& member = members[position - 1];
      const Node& node = *member.node;
      member.decides_shapes = std::ranges::any_of(node.outputs, decides);
      const bool needs_all = member.decides_shapes && !node.op->reads_only_shapes;
      for (size_t index = 0; index < node.inputs.size(); ++index) {
        if (node.inputs[index] != nullptr && (needs_all || node.op->is_shape_input(index))) {
          states_[node.inputs[index]->id].decides_in = stage;
        }
      }
    }
  }

  void list_inputs(int stage) {
    for (const Stage::Member& member : stages_[stage].members) {
      for (const Value* input : member.node->inputs) {
        if (input == nullptr || input->is_constant()) {
          continue;
        }
        ValueState& state = states_[input->id];
        if (state.stage != stage && state.listed_in != stage) {
          state.listed_in = stage;
          stages_[stage].inputs.push_back({input, state.decides_in == stage});
          export_value(input);
        }
      }
    }
  }

  void export_value(const Value* value) {
    ValueState& state = states_[value->id];
    if (state.stage != no_stage && !state.exported) {
      state.exported = true;
      stages_[state.stage].outputs.push_back(value);
    }
  }

  const Graph& graph_;
  std::vector<ValueState> states_;
  std::vector<Stage> stages_;
};

}  // namespace

bool Stage::is_branch() const {
  return runs_on_host && is_operator(*members[0].node, "If");
}

bool Stage::reads_on_host(size_t input) const {
  if (is_branch()) {
    return inputs[input].value == members[0].node->inputs[0];
  }
  return runs_on_host || inputs[input].decides_shapes;
}

std::vector<Stage> split_into_stages(const Graph& graph) {
  return Splitter(graph).split();
}

}  // namespace tenon
