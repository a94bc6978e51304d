// Planning walks a stage once with constant sizes: it infers each node, computes it at once if it
// is shape arithmetic, and lowers it otherwise. Then every buffer gets a home and every operation a
// step.

#include "runtime/planner.h"

#include <unordered_map>

#include "base/text.h"
#include "ops/core/lowering.h"
#include "runtime/chains.h"
#include "runtime/memory_plan.h"

namespace tenon {
namespace {

/// Where a buffer lives.
struct Home {
  enum class Kind : std::uint8_t { arena, fixed, input, output };
  Kind kind = Kind::arena;
  size_t index = 0;
  void* address = nullptr;
};

struct PlannedValue {
  Fact fact;
  /// Absent until a step needs the value in memory.
  std::optional<View> view{};
  std::optional<size_t> stage_input{};
};

/// A sentence on where a size that does not fit came from, or "" if that cannot be told.
std::string trace_mismatch(const SizeMismatch& mismatch, const Node& node, const InputFacts& facts,
                           const std::vector<std::string>& input_names) {
  for (size_t side = 0; side < 2; ++side) {
    const auto [input, axis] = mismatch.sides()[side];
    const auto [other_input, other_axis] = mismatch.sides()[1 - side];
    const std::optional<Dims>& at_load = node.inputs[input]->fact.shape;
    const std::optional<InputAxis> source =
        at_load ? (*at_load)[axis].as_input_axis() : std::nullopt;
    if (source) {
      return fmt::format("\nThe {} comes from axis {} of input {}; the model needs {}.",
                         facts[input]->shape.value()[axis].value(), source->axis,
                         in_quotes(input_names[source->input]),
                         facts[other_input]->shape.value()[other_axis].value());
    }
  }
  return "";
}

class Planner {
 public:
  Planner(const Stage& stage, const Weights& weights, Device& device)
      : stage_(stage), weights_(weights), device_(device), recorder_(device.abilities()) {}

  std::shared_ptr<const Plan> plan(const std::vector<Fact>& inputs,
                                   const std::vector<std::string>& input_names) && {
    for (size_t index = 0; index < inputs.size(); ++index) {
      values_[stage_.inputs[index].value] = {.fact = inputs[index], .stage_input = index};
    }
    InputFacts facts;
    for (const Stage::Member& member : stage_.members) {
      const Node& node = *member.node;
      facts.clear();
      for (const Value* input : node.inputs) {
        facts.push_back(input == nullptr ? nullptr : &planned(input).fact);
      }
      try {
        add_node(member, facts);
      } catch (const SizeMismatch& mismatch) {
        fail(mismatch.code(), "{}: {}.{}", node.origin.description(), mismatch.what(),
             trace_mismatch(mismatch, node, facts, input_names));
      } catch (const Error& error) {
        fail(error.code(), "{}: {}.", node.origin.description(), error.what());
      }
    }
    load_constants();
    for (size_t index = 0; index < stage_.outputs.size(); ++index) {
      add_output(index);
    }
    prepare_steps();
    place_buffers();
    note_endpoint_uses();
    return std::move(plan_);
  }

 private:
  /// A value that has not been met yet is one of the graph's constants.
  PlannedValue& planned(const Value* value) {
    const auto found = values_.find(value);
    return found != values_.end() ? found->second : values_[value] = {value->fact};
  }

  Home& home_of(int buffer) {
    homes_.resize(recorder_.buffer_bytes().size());
    return homes_[buffer];
  }

  static bool is_small_arithmetic(const Inference& facts) {
    const auto is_known = [](const Fact* fact) { return fact == nullptr || fact->constant; };
    const auto is_small = [](const Fact& fact) {
      return product(fact.shape.value()).value() <= max_tracked_elements;
    };
    return std::ranges::all_of(facts.inputs, is_known) &&
           std::ranges::all_of(facts.outputs, is_small);
  }

  void add_node(const Stage::Member& member, const InputFacts& inputs) {
    const Node& node = *member.node;
    Inference facts{node.attributes, inputs, infer(node, inputs, node.outputs.size())};
    std::vector<View> views;
    if (facts.outputs[0].constant) {
      // Inference has found the elements.
    } else if (member.decides_shapes || is_small_arithmetic(facts)) {
      std::ranges::transform(evaluate(node, facts), facts.outputs.begin(), Fact::of_constant);
    } else {
      views = lower(node, recorder_, facts, [&](size_t index) { return view_of(node, index); });
    }
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      PlannedValue& output = values_[node.outputs[index]] = {std::move(facts.outputs[index])};
      if (!views.empty()) {
        output.view = std::move(views[index]);
      }
    }
  }

  View new_view(const Fact& fact, Home home, int packing = 0) {
    View view = recorder_.allocate(fact.type, fact.fixed_shape().value());
    view.packing = packing;
    home_of(view.buffer) = home;
    return view;
  }

  View view_of(const Node& node, size_t index) {
    PlannedValue& value = planned(node.inputs[index]);
    if (const Weight* weight = weights_.find(node, index)) {
      return new_view(value.fact, {Home::Kind::fixed, 0, weight->memory.get()}, weight->packing);
    }
    if (value.view) {
      return *value.view;
    }
    if (value.stage_input) {
      return value.view.emplace(new_view(value.fact, {Home::Kind::input, *value.stage_input}));
    }
    return value.view.emplace(recorder_.constant(value.fact.constant.value()));
  }

  void load_constants() {
    for (const auto& [buffer, tensor] : recorder_.constants()) {
      if (tensor.type() == ElementType::string) {
        // The device's copy points to this text.
        plan_->constants.push_back(std::make_shared<Tensor>(tensor));
      }
      plan_->constants.push_back(device_.load_weight(tensor, {}).memory);
      home_of(buffer) = {Home::Kind::fixed, 0, plan_->constants.back().get()};
    }
  }

  /// A result that fills a buffer of the arena is computed straight into the output instead.
  void add_output(size_t index) {
    const PlannedValue& value = planned(stage_.outputs[index]);
    Plan::Output& output = plan_->outputs.emplace_back(
        Plan::Output{value.fact.type, value.fact.fixed_shape().value(), {}});
    if (value.fact.constant) {
      output.constant = value.fact.constant->clone();
      return;
    }
    const View& view = value.view.value();
    const bool fills_buffer =
        view.is_row_major() && view.offset == 0 &&
        view.size() * width_of(view.type) == recorder_.buffer_bytes()[view.buffer];
    if (fills_buffer && home_of(view.buffer).kind == Home::Kind::arena) {
      home_of(view.buffer) = {Home::Kind::output, index};
    } else {
      recorder_.set_node(stage_.outputs[index]->producer);
      recorder_.copy(view, new_view(value.fact, {Home::Kind::output, index}));
    }
  }

  void prepare_steps() {
    plan_->operations = std::move(recorder_.operations());
    homes_.resize(recorder_.buffer_bytes().size());
    const std::vector<RecordedOperation>& operations = plan_->operations;
    std::optional<Chains> chains;
    if (device_.joins_steps()) {
      std::vector<bool> is_in_arena(homes_.size());
      for (size_t buffer = 0; buffer < homes_.size(); ++buffer) {
        is_in_arena[buffer] = homes_[buffer].kind == Home::Kind::arena;
      }
      chains.emplace(operations, recorder_.buffer_bytes(), std::move(is_in_arena));
    }
    size_t first_input = 0;
    for (size_t index = 0; index < operations.size();) {
      const RecordedOperation& recorded = operations[index];
      Plan::PlannedStep planned{
          {}, index, first_input, first_input + recorded.operation.inputs.size(), 0};
      try {
        std::optional<Step> joined =
            chains ? device_.join(chains->starting_at(index)) : std::nullopt;
        planned.step = joined ? std::move(*joined) : device_.prepare(recorded.operation);
      } catch (const Error& error) {
        fail(error.code(), "{}: {}.", recorded.node->origin.description(), error.what());
      }
      for (const size_t end = index + planned.step.operation_count; index < end; ++index) {
        planned.operand_count += operations[index].places.size();
      }
      first_input += planned.operand_count;
      plan_->steps.push_back(std::move(planned));
    }
  }

  /// One for each buffer, then one for each step's scratch.
  std::vector<Lifetime> lifetimes() const {
    const int64_t step_count = std::ssize(plan_->steps);
    std::vector<Lifetime> result(homes_.size());
    const auto note_use = [&](Place place, int64_t step) {
      if (place.buffer < 0 || homes_[place.buffer].kind != Home::Kind::arena) {
        return;
      }
      Lifetime& lifetime = result[place.buffer];
      if (lifetime.bytes == 0) {
        lifetime = {recorder_.buffer_bytes()[place.buffer], step};
      }
      lifetime.last_step = step;
    };
    for (int64_t step = 0; step < step_count; ++step) {
      const Plan::PlannedStep& planned = plan_->steps[step];
      for (size_t part = 0; part < planned.step.operation_count; ++part) {
        for (const Place& place : plan_->operations[planned.operation + part].places) {
          note_use(place, step);
        }
      }
      result.push_back({planned.step.scratch_bytes, step, step});
    }
    return result;
  }

  Plan::Operand operand_at(Place place, const MemoryPlan& memory) const {
    if (place.buffer < 0) {
      return {};
    }
    const Home& home = homes_[place.buffer];
    if (home.kind == Home::Kind::arena) {
      return {.base = 0, .offset = memory.offsets[place.buffer] + place.byte_offset};
    }
    if (home.kind == Home::Kind::fixed) {
      return {.fixed = static_cast<std::byte*>(home.address) + place.byte_offset};
    }
    const size_t bases_before = home.kind == Home::Kind::input ? 1 : 1 + stage_.inputs.size();
    return {.base = static_cast<int>(bases_before + home.index), .offset = place.byte_offset};
  }

  void place_buffers() {
    const MemoryPlan memory = plan_memory(lifetimes());
    plan_->arena_bytes = memory.total_bytes;
    for (size_t step = 0; step < plan_->steps.size(); ++step) {
      plan_->steps[step].scratch_offset = memory.offsets[homes_.size() + step];
    }
    for (const RecordedOperation& recorded : plan_->operations) {
      for (const Place& place : recorded.places) {
        plan_->operands.push_back(operand_at(place, memory));
      }
    }
  }

  void note_endpoint_uses() {
    std::vector<int> uses(1 + stage_.inputs.size() + stage_.outputs.size());
    for (const Plan::Operand& operand : plan_->operands) {
      ++uses[std::max(operand.base, 0)];
    }
    plan_->uses_endpoint.assign(uses.begin() + 1, uses.end());

    for (Plan::PlannedStep& planned : plan_->steps) {
      const auto& [operation, places, node] = plan_->operations[planned.operation];
      if (!std::holds_alternative<Copy>(operation.primitive) || planned.step.operation_count > 1) {
        continue;
      }
      const auto is_whole = [&](const Layout& layout, Place place, Home::Kind kind) {
        return homes_[place.buffer].kind == kind && layout.is_row_major() &&
               layout.size() * width_of(layout.type) == recorder_.buffer_bytes()[place.buffer];
      };
      const size_t input = homes_[places[0].buffer].index;
      if (is_whole(operation.inputs[0], places[0], Home::Kind::input) &&
          is_whole(operation.output(), places[1], Home::Kind::output) && uses[1 + input] == 1) {
        plan_->outputs[homes_[places[1].buffer].index].starts_as = input;
        planned.starts_output = true;
      }
    }
  }

  const Stage& stage_;
  const Weights& weights_;
  Device& device_;
  Recorder recorder_;
  std::unordered_map<const Value*, PlannedValue> values_;
  std::vector<Home> homes_;  // By buffer.
  std::shared_ptr<Plan> plan_ = std::make_shared<Plan>();
};

}  // namespace

std::shared_ptr<const Plan> make_plan(const Stage& stage, const std::vector<Fact>& inputs,
                                      const Weights& weights, Device& device,
                                      const std::vector<std::string>& input_names) {
  return Planner(stage, weights, device).plan(inputs, input_names);
}

}  // namespace tenon
