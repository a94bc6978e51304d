// Once a stage is traced, every operation gets a step, and every buffer an address.

#include "runtime/plan/planner.h"

#include <map>

#include "base/error.h"
#include "runtime/memory/memory_plan.h"
#include "runtime/plan/chains.h"
#include "runtime/plan/tracer.h"

namespace tenon {
namespace {

class Planner {
 public:
  Planner(const Stage& stage, Device& device, std::shared_ptr<Plan> plan, Buffers buffers)
      : stage_(stage),
        device_(device),
        plan_(std::move(plan)),
        buffer_bytes_(std::move(buffers.bytes)),
        homes_(std::move(buffers.homes)) {}

  std::shared_ptr<const Plan> finish() && {
    prepare_steps();
    place_buffers();
    note_endpoint_uses();
    return std::move(plan_);
  }

 private:
  std::optional<Chains> find_chains() const {
    if (!device_.joins_steps()) {
      return std::nullopt;
    }
    std::vector<bool> is_in_arena(homes_.size());
    for (size_t buffer = 0; buffer < homes_.size(); ++buffer) {
      is_in_arena[buffer] = homes_[buffer].kind == Home::Kind::arena;
    }
    return Chains(plan_->operations, buffer_bytes_, std::move(is_in_arena));
  }

  /// The same chain has the same step.
  const Step* step_for(std::span<const Link> chain) {
    std::vector<std::uintptr_t> key;
    key.reserve(3 * chain.size());
    for (const auto& [operation, input, has_other_readers] : chain) {
      key.insert(key.end(),
                 {reinterpret_cast<std::uintptr_t>(operation), input, has_other_readers ? 1U : 0U});
    }
    const Step*& step = steps_by_chain_[std::move(key)];
    if (step != nullptr) {
      return step;
    }
    std::optional<Step> joined = chain.size() > 1 ? device_.join(chain) : std::nullopt;
    if (joined) {
      return step = &plan_->distinct_steps.emplace_back(std::move(*joined));
    }
    const Link alone{chain[0].operation};
    return step = chain.size() > 1
                      ? step_for({&alone, 1})
                      : &plan_->distinct_steps.emplace_back(device_.prepare(*alone.operation));
  }

  void prepare_steps() {
    const std::vector<PlannedOperation>& operations = plan_->operations;
    std::optional<Chains> chains = find_chains();
    size_t first_input = 0;
    for (size_t index = 0; index < operations.size();) {
      const Link alone{operations[index].operation.get()};
      Plan::PlannedStep planned{nullptr, index, first_input,
                                first_input + alone.operation->inputs.size(), 0};
      try {
        std::span<const Link> chain = chains ? chains->starting_at(index) : std::span(&alone, 1);
        if (index < plan_->operations_before_pause) {
          chain = chain.first(std::min(chain.size(), plan_->operations_before_pause - index));
        }
        planned.step = step_for(chain);
      } catch (const Error& error) {
        fail(error.code(), "{}: {}.", operations[index].node->origin.description(), error.what());
      }
      for (const size_t end = index + planned.step->operation_count; index < end; ++index) {
        planned.operand_count += operations[index].places.size();
      }
      first_input += planned.operand_count;
      plan_->add_step(planned);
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
        lifetime = {buffer_bytes_[place.buffer], step};
      }
      lifetime.last_step = step;
    };
    for (int64_t step = 0; step < step_count; ++step) {
      const Plan::PlannedStep& planned = plan_->steps[step];
      for (size_t part = 0; part < planned.step->operation_count; ++part) {
        for (const Place& place : plan_->operations[planned.operation + part].places) {
          note_use(place, step);
        }
      }
      result.push_back({planned.step->scratch_bytes, step, step});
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
    for (const PlannedOperation& recorded : plan_->operations) {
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
      if (!std::holds_alternative<Copy>(operation->primitive) ||
          planned.step->operation_count > 1) {
        continue;
      }
      const auto is_whole = [&](const Layout& layout, Place place, Home::Kind kind) {
        return homes_[place.buffer].kind == kind && layout.is_row_major() &&
               layout.size() * width_of(layout.type) == buffer_bytes_[place.buffer];
      };
      const size_t input = homes_[places[0].buffer].index;
      if (is_whole(operation->inputs[0], places[0], Home::Kind::input) &&
          is_whole(operation->output(), places[1], Home::Kind::output) && uses[1 + input] == 1) {
        plan_->outputs[homes_[places[1].buffer].index].starts_as = input;
        planned.starts_output = true;
      }
    }
  }

  const Stage& stage_;
  Device& device_;
  std::shared_ptr<Plan> plan_;
  std::vector<int64_t> buffer_bytes_;
  std::vector<Home> homes_;
  std::map<std::vector<std::uintptr_t>, const Step*> steps_by_chain_;
};

}  // namespace

std::shared_ptr<const Plan> make_plan(const Stage& stage, const std::vector<Fact>& inputs,
                                      const Weights& weights, Device& device,
                                      const std::vector<std::string>& input_names) {
  const auto plan = std::make_shared<Plan>();
  return Planner(stage, device, plan, trace(stage, inputs, weights, device, input_names, *plan))
      .finish();
}

}  // namespace tenon
