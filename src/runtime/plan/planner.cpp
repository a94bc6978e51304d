// Once a stage is traced, every operation gets a step, and every buffer an address.

#include "runtime/plan/planner.h"

#include "base/error.h"
#include "runtime/fuse/fusion.h"
#include "runtime/memory/memory_plan.h"
#include "runtime/plan/tracer.h"

namespace tenon {
namespace {

int64_t bytes_of(ElementType type, const Shape& shape) {
  return checked_multiply(element_count(shape), width_of(type));
}

class Planner {
 public:
  Planner(const Stage& stage, Device& device, Plan& plan, Buffers buffers)
      : stage_(stage), device_(device), plan_(plan), homes_(std::move(buffers.homes)) {
    for (size_t buffer = 0; buffer < homes_.size(); ++buffer) {
      buffers_.push_back({buffers.bytes[buffer], 0, homes_[buffer].kind == Home::Kind::arena});
    }
  }

  void finish() {
    note_writes();
    fuse_regions(plan_, buffers_, device_);
    prepare_regions();
    list_steps();
    place_buffers();
    note_endpoint_uses();
    note_outputs_that_start_as_inputs();
  }

 private:
  size_t endpoint_count() const { return stage_.inputs.size() + plan_.outputs.size(); }

  void note_writes() {
    std::vector<int64_t> written(buffers_.size());
    for (const auto& [operation, places, node] : plan_.operations) {
      // A Scatter's output does not tell how much it writes.
      const bool scatters = std::holds_alternative<Scatter>(operation->primitive);
      for (size_t index = 0; index < places.size(); ++index) {
        const int buffer = places[index].buffer;
        if (buffer >= 0 && writes_operand(*operation, index)) {
          const Layout& layout = operation->operand(index);
          written[buffer] +=
              scatters ? buffers_[buffer].bytes + 1 : bytes_of(layout.type, layout.shape);
        }
      }
    }
    for (size_t buffer = 0; buffer < buffers_.size(); ++buffer) {
      buffers_[buffer].is_written_once = written[buffer] == buffers_[buffer].bytes;
    }
  }

  /// Each segment is a region.
  void prepare_regions() {
    for (const PlannedOperation& planned : plan_.operations) {
      for (const Place& place : planned.places) {
        if (place.buffer >= 0) {
          ++buffers_[place.buffer].uses;
        }
      }
    }
    Schedule& schedule = plan_.schedule;
    try {
      for (Plan::Segment& segment : plan_.segments) {
        const auto operations = std::span(plan_.operations).first(segment.end_operation);
        segment.first_step = schedule.steps().size();
        device_.prepare_region({operations.subspan(schedule.operation_count()), buffers_},
                               schedule);
        segment.end_step = schedule.steps().size();
      }
    } catch (const Error& error) {
      const Node& node = *plan_.operations[schedule.operation_count()].node;
      fail(error.code(), "{}: {}.", node.origin.description(), error.what());
    }
  }

  void list_steps() {
    size_t operation = 0;
    size_t operand = 0;
    for (Plan::Segment& segment : plan_.segments) {
      segment.first_operand = operand;
      for (size_t index = segment.first_step; index < segment.end_step; ++index) {
        const Step* step = plan_.schedule.steps()[index];
        const size_t inputs = plan_.operations[operation].operation->inputs.size();
        Plan::PlannedStep planned{step, operation, operand, operand + inputs, 0};
        for (; operation < planned.operation + step->operation_count; ++operation) {
          planned.operand_count += plan_.operations[operation].places.size();
        }
        operand += planned.operand_count;
        segment.host_steps += step->waits ? 1 : 0;
        plan_.steps.push_back(planned);
      }
      segment.end_operand = operand;
    }
  }

  /// One for each buffer, then one for each step's scratch.
  std::vector<Lifetime> lifetimes() const {
    const int64_t step_count = std::ssize(plan_.steps);
    std::vector<Lifetime> result(homes_.size());
    const auto note_use = [&](Place place, int64_t step) {
      if (place.buffer < 0 || homes_[place.buffer].kind != Home::Kind::arena) {
        return;
      }
      Lifetime& lifetime = result[place.buffer];
      if (lifetime.bytes == 0) {
        lifetime = {buffers_[place.buffer].bytes, step};
      }
      lifetime.last_step = step;
    };
    for (int64_t step = 0; step < step_count; ++step) {
      const Plan::PlannedStep& planned = plan_.steps[step];
      for (size_t part = 0; part < planned.step->operation_count; ++part) {
        for (const Place& place : plan_.operations[planned.operation + part].places) {
          note_use(place, step);
        }
      }
      for (size_t part = 0; planned.step->kept_outputs >> part != 0; ++part) {
        if ((planned.step->kept_outputs >> part & 1) != 0) {
          result[plan_.operations[planned.operation + part].places.back().buffer] = {};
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
      return {.base = plan_.temporary_base,
              .offset = memory.offsets[place.buffer] + place.byte_offset};
    }
    if (home.kind == Home::Kind::fixed) {
      return {.fixed = home.address, .offset = place.byte_offset};
    }
    const size_t bases_before = home.kind == Home::Kind::input ? 1 : 1 + stage_.inputs.size();
    return {.base = static_cast<int>(bases_before + home.index), .offset = place.byte_offset};
  }

  void place_buffers() {
    const MemoryPlan memory = plan_memory(lifetimes());
    if (stage_.cuts.empty()) {
      plan_.arena_bytes = memory.total_bytes;
    } else {
      plan_.outputs.push_back({ElementType::uint8, {memory.total_bytes}, {}});
      plan_.temporary_base = static_cast<int>(endpoint_count());
    }
    for (size_t step = 0; step < plan_.steps.size(); ++step) {
      plan_.steps[step].scratch_offset = memory.offsets[homes_.size() + step];
    }
    for (const PlannedOperation& recorded : plan_.operations) {
      for (const Place& place : recorded.places) {
        plan_.operands.push_back(operand_at(place, memory));
      }
    }
  }

  void note_endpoint_uses() {
    for (Plan::Segment& segment : plan_.segments) {
      std::vector<bool> is_used(1 + endpoint_count());
      for (size_t index = segment.first_operand; index < segment.end_operand; ++index) {
        is_used[std::max(plan_.operands[index].base, 0)] = true;
      }
      for (size_t index = segment.first_step; index < segment.end_step; ++index) {
        if (plan_.steps[index].step->scratch_bytes > 0) {
          is_used[plan_.temporary_base] = true;
        }
      }
      segment.uses_endpoint.assign(is_used.begin() + 1, is_used.end());
    }
  }

  void note_outputs_that_start_as_inputs() {
    for (Plan::PlannedStep& planned : plan_.steps) {
      const auto& [operation, places, node] = plan_.operations[planned.operation];
      if (!std::holds_alternative<Copy>(operation->primitive) ||
          planned.step->operation_count > 1) {
        continue;
      }
      const auto is_whole = [&](const Layout& layout, Place place, Home::Kind kind) {
        return homes_[place.buffer].kind == kind && layout.is_row_major() &&
               layout.size() * width_of(layout.type) == buffers_[place.buffer].bytes;
      };
      const size_t input = homes_[places[0].buffer].index;
      if (is_whole(operation->inputs[0], places[0], Home::Kind::input) &&
          is_whole(operation->output(), places[1], Home::Kind::output) &&
          buffers_[places[0].buffer].uses == 1) {
        plan_.outputs[homes_[places[1].buffer].index].starts_as = input;
        planned.starts_output = true;
      }
    }
  }

  const Stage& stage_;
  Device& device_;
  Plan& plan_;
  std::vector<Home> homes_;
  std::vector<Region::Buffer> buffers_;
};

}  // namespace

std::shared_ptr<const Plan> make_plan(const Stage& stage, const std::vector<Fact>& inputs,
                                      const Weights& weights, Device& device,
                                      const std::vector<std::string>& input_names) {
  const auto plan = std::make_shared<Plan>();
  Planner(stage, device, *plan, trace(stage, inputs, weights, device, input_names, *plan)).finish();
  if (!stage.cuts.empty()) {
    for (const Fact& input : inputs) {
      plan->endpoint_bytes.push_back(bytes_of(input.type, input.fixed_shape().value()));
    }
    for (const Plan::Output& output : plan->outputs) {
      plan->endpoint_bytes.push_back(bytes_of(output.type, output.shape));
    }
  }
  return plan;
}

}  // namespace tenon
