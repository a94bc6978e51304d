#include "runtime/plan/tracer.h"

#include <memory_resource>
#include <unordered_map>

#include "base/text/text.h"
#include "ops/framework/lowering.h"
#include "runtime/plan/lowering_cache.h"

namespace tenon {
namespace {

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

bool is_small_arithmetic(const Inference& facts) {
  const auto is_known = [](const Fact* fact) { return fact == nullptr || fact->constant; };
  const auto is_small = [](const Fact& fact) {
    return product(fact.shape.value()).value() <= max_tracked_elements;
  };
  return std::ranges::all_of(facts.inputs, is_known) &&
         std::ranges::all_of(facts.outputs, is_small);
}

class Tracer {
 public:
  Tracer(const Stage& stage, const Weights& weights, Device& device,
         const std::vector<std::string>& input_names, Plan& plan)
      : stage_(stage),
        weights_(weights),
        device_(device),
        input_names_(input_names),
        plan_(plan),
        recorder_(device.capabilities()) {}

  Buffers trace(const std::vector<Fact>& inputs) && {
    values_.reserve(inputs.size() + 2 * stage_.members.size());
    for (size_t index = 0; index < inputs.size(); ++index) {
      const View view = new_view(inputs[index], {Home::Kind::input, index});
      values_[stage_.inputs[index].value] = value_of(inputs[index], view);
    }
    plan_.operations.reserve(stage_.members.size());
    size_t first = 0;
    for (const auto& [end, end_output] : stage_.cuts) {
      add_segment(std::span(stage_.members).subspan(first, end - first), end_output);
      first = end;
    }
    add_segment(std::span(stage_.members).subspan(first), stage_.outputs.size());
    load_constants();
    homes_.resize(recorder_.buffer_bytes().size());
    return {recorder_.buffer_bytes(), std::move(homes_)};
  }

 private:
  void add_segment(std::span<const Stage::Member> members, size_t end_output) {
    for (const Stage::Member& member : members) {
      add_node(member);
    }
    while (plan_.outputs.size() < end_output) {
      add_output(plan_.outputs.size());
    }
    plan_.segments.push_back({plan_.operations.size()});
  }

  Home& home_of(int buffer) {
    homes_.resize(recorder_.buffer_bytes().size());
    return homes_[buffer];
  }

  View new_view(const Fact& fact, Home home) {
    View view = recorder_.allocate(fact.type, fact.fixed_shape().value());
    home_of(view.buffer) = home;
    return view;
  }

  int new_buffer(int64_t bytes) { return recorder_.allocate(ElementType::uint8, {bytes}).buffer; }

  PlannedValue value_of(Fact fact, std::optional<View> view) {
    const int buffer = view ? std::exchange(view->buffer, -1) : -1;
    return {cache_.intern({std::move(fact), std::move(view)}), buffer};
  }

  void add_node(const Stage::Member& member) {
    const Node& node = *member.node;
    inputs_.assign(node.inputs.size(), {});
    for (size_t index = 0; index < inputs_.size(); ++index) {
      const auto found = values_.find(node.inputs[index]);
      if (found != values_.end()) {
        inputs_[index] = found->second;
      } else if (const Weight* weight = weights_.find(node, index)) {
        const Fact& fact = node.inputs[index]->fact;
        inputs_[index].buffer =
            new_buffer(product(fact.shape.value()).value() * width_of(fact.type));
        home_of(inputs_[index].buffer) = {Home::Kind::fixed, 0, weight->memory.get()};
      }
    }
    std::optional<Lowered>* entry = member.kind < 0 ? nullptr : &cache_.entry(member.kind, inputs_);
    if (entry != nullptr && *entry && (*entry)->serves(inputs_)) {
      repeat(node, **entry);
      return;
    }
    const auto first_new = static_cast<int>(recorder_.buffer_bytes().size());
    const size_t constant_count = recorder_.constants().size();
    const auto first_operation = std::ssize(plan_.operations);
    std::vector<PlannedValue> outputs = lower_anew(member);
    take_operations();
    for (size_t index = 0; index < outputs.size(); ++index) {
      values_[node.outputs[index]] = outputs[index];
    }
    if (entry != nullptr && recorder_.constants().size() == constant_count) {
      Lowered done{{plan_.operations.begin() + first_operation, plan_.operations.end()},
                   std::move(outputs)};
      *entry = cache_.generalize(inputs_, first_new, recorder_.buffer_bytes(), std::move(done));
    }
  }

  void repeat(const Node& node, const Lowered& lowered) {
    own_buffers_.clear();
    for (const PlannedValue& input : inputs_) {
      own_buffers_.push_back(input.buffer);
    }
    for (const int64_t bytes : lowered.new_buffer_bytes) {
      own_buffers_.push_back(new_buffer(bytes));
    }
    for (const Lowered::Borrowed& copy : lowered.borrowed) {
      own_buffers_.push_back(copy.buffer);
    }
    const auto own = [&](int buffer) { return buffer < 0 ? -1 : own_buffers_[buffer]; };
    for (PlannedOperation planned : lowered.operations) {
      for (Place& place : planned.places) {
        place.buffer = own(place.buffer);
      }
      planned.node = &node;
      plan_.operations.push_back(std::move(planned));
    }
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      values_[node.outputs[index]] = {lowered.outputs[index].form,
                                      own(lowered.outputs[index].buffer)};
    }
  }

  std::vector<PlannedValue> lower_anew(const Stage::Member& member) {
    const Node& node = *member.node;
    InputFacts facts(inputs_.size());
    for (size_t index = 0; index < facts.size(); ++index) {
      if (node.inputs[index] != nullptr) {
        facts[index] =
            inputs_[index].form != nullptr ? &inputs_[index].form->fact : &node.inputs[index]->fact;
      }
    }
    try {
      return outputs_of(member, facts);
    } catch (const SizeMismatch& mismatch) {
      fail(mismatch.code(), "{}: {}.{}", node.origin.description(), mismatch.what(),
           trace_mismatch(mismatch, node, facts, input_names_));
    } catch (const Error& error) {
      fail(error.code(), "{}: {}.", node.origin.description(), error.what());
    }
  }

  std::vector<PlannedValue> outputs_of(const Stage::Member& member, const InputFacts& inputs) {
    const Node& node = *member.node;
    Inference facts{node.attributes, inputs, infer(node, inputs, node.outputs.size())};
    std::vector<View> views;
    if (facts.outputs[0].constant) {
      // Inference has found the elements.
    } else if (member.decides_shapes || is_small_arithmetic(facts)) {
      std::ranges::transform(evaluate(node, facts), facts.outputs.begin(), Fact::of_constant);
    } else {
      views = lower(node, recorder_, facts,
                    [&](size_t index) { return view_of(node, index, *inputs[index]); });
    }
    std::vector<PlannedValue> outputs;
    outputs.reserve(node.outputs.size());
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      outputs.push_back(
          value_of(std::move(facts.outputs[index]),
                   views.empty() ? std::nullopt : std::optional(std::move(views[index]))));
    }
    return outputs;
  }

  static View view_of(const PlannedValue& value) {
    View view = value.form->view.value();
    view.buffer = value.buffer;
    return view;
  }

  View view_of(const Node& node, size_t index, const Fact& fact) {
    const PlannedValue& input = inputs_[index];
    if (input.form != nullptr && input.form->view) {
      return view_of(input);
    }
    if (const Weight* weight = weights_.find(node, index)) {
      View view{Layout::row_major(fact.type, fact.fixed_shape().value()), input.buffer};
      view.packing = weight->packing;
      return view;
    }
    // Equal constants are one form, and so go to the device once.
    const auto [known, is_new] = constant_views_.try_emplace(&fact);
    if (is_new) {
      known->second = recorder_.constant(fact.constant.value());
    }
    return known->second;
  }

  void take_operations() {
    for (auto& [operation, places, node] : recorder_.operations()) {
      if (std::holds_alternative<Copy>(operation.primitive)) {
        cache_.note_copy(places[0].buffer, places[1].buffer);
      }
      plan_.operations.push_back(
          {std::make_shared<const Operation>(std::move(operation)), std::move(places), node});
    }
    recorder_.operations().clear();
  }

  void load_constants() {
    for (const auto& [buffer, tensor] : recorder_.constants()) {
      if (tensor.type() == ElementType::string) {
        // The device's copy points to this text.
        plan_.constants.push_back(std::make_shared<Tensor>(tensor));
      }
      plan_.constants.push_back(device_.load_weight(tensor, {}).memory);
      home_of(buffer) = {Home::Kind::fixed, 0, plan_.constants.back().get()};
    }
  }

  bool is_constant(int buffer) const {
    // They are in the order of their buffers.
    return std::ranges::binary_search(recorder_.constants(), buffer, {},
                                      &std::pair<int, Tensor>::first);
  }

  /// A result that fills a buffer of the arena is computed straight into the output instead.
  void add_output(size_t index) {
    const PlannedValue& value = values_.at(stage_.outputs[index]);
    const Fact& fact = value.form->fact;
    Plan::Output& output =
        plan_.outputs.emplace_back(Plan::Output{fact.type, fact.fixed_shape().value(), {}});
    // The caller of a plan in segments has memory for every output.
    if (fact.constant && stage_.cuts.empty()) {
      output.constant = fact.constant->clone();
      return;
    }
    const View view = fact.constant ? recorder_.constant(*fact.constant) : view_of(value);
    const bool fills_buffer =
        !is_constant(view.buffer) && view.is_row_major() && view.offset == 0 &&
        view.size() * width_of(view.type) == recorder_.buffer_bytes()[view.buffer];
    if (fills_buffer && home_of(view.buffer).kind == Home::Kind::arena) {
      home_of(view.buffer) = {Home::Kind::output, index};
    } else {
      recorder_.set_node(stage_.outputs[index]->producer);
      recorder_.copy(view, new_view(fact, {Home::Kind::output, index}));
      take_operations();
    }
  }

  const Stage& stage_;
  const Weights& weights_;
  Device& device_;
  const std::vector<std::string>& input_names_;
  Plan& plan_;
  Recorder recorder_;
  LoweringCache cache_;
  std::pmr::monotonic_buffer_resource value_memory_;
  /// The graph's own constants are not among them.
  std::pmr::unordered_map<const Value*, PlannedValue> values_{&value_memory_};
  std::unordered_map<const Fact*, View> constant_views_;
  /// Those of the node at hand.
  std::vector<PlannedValue> inputs_;
  std::vector<int> own_buffers_;
  std::vector<Home> homes_;
};

}  // namespace

Buffers trace(const Stage& stage, const std::vector<Fact>& inputs, const Weights& weights,
              Device& device, const std::vector<std::string>& input_names, Plan& plan) {
  return Tracer(stage, weights, device, input_names, plan).trace(inputs);
}

}  // namespace tenon
