#include "runtime/plan/lowering_cache.h"

#include <cstring>

#include "passes/simplify/signature.h"

namespace tenon {
namespace {

/// Matching a node against another takes time by the square of its operands.
constexpr size_t most_operands = 64;

/// A constant that planning can read counts by its elements, and a weight by its form. The forms of
/// the other inputs are known only for a plan.
std::optional<std::string> signature_of(const Stage::Member& member, const Weights& weights) {
  const Node& node = *member.node;
  if (node.inputs.size() + node.outputs.size() > most_operands) {
    return std::nullopt;
  }
  std::optional<std::string> signature = signature_without_inputs(node);
  for (size_t index = 0; signature && index < node.inputs.size(); ++index) {
    const Value* input = node.inputs[index];
    if (const Weight* weight = weights.find(node, index)) {
      *signature += input->fact.description() + std::to_string(weight->packing);
    }
    if (input == nullptr || input->is_constant()) {
      append_identity(*signature, input);
    }
    *signature += ",";
  }
  return member.decides_shapes ? std::nullopt : signature;
}

std::uint64_t hash_of(const Form& form) {
  constexpr std::uint64_t multiplier = 0x100000001b3;
  auto hash = static_cast<std::uint64_t>(form.fact.type);
  const auto add = [&](int64_t number) { hash = (hash + number) * multiplier; };
  if (form.view) {
    std::ranges::for_each(form.view->shape, add);
    std::ranges::for_each(form.view->strides, add);
    add(form.view->offset);
  } else if (const std::optional<Tensor>& constant = form.fact.constant) {
    add(static_cast<int64_t>(std::hash<std::string_view>()(
        {static_cast<const char*>(constant->data()), constant->byte_size()})));
  }
  return hash;
}

bool are_equal(const Form& left, const Form& right) {
  const std::optional<Tensor>& first = left.fact.constant;
  const std::optional<Tensor>& second = right.fact.constant;
  return left.fact.type == right.fact.type && left.fact.shape == right.fact.shape &&
         left.fact.elements == right.fact.elements && left.view == right.view &&
         first.has_value() == second.has_value() &&
         (!first || first->size() == 0 ||
          std::memcmp(first->data(), second->data(), first->byte_size()) == 0);
}

/// The first of the inputs that is in the buffer, or their count.
int input_in(std::span<const PlannedValue> inputs, int buffer) {
  return static_cast<int>(std::ranges::find(inputs, buffer, &PlannedValue::buffer) -
                          inputs.begin());
}

}  // namespace

void sort_into_kinds(Stage& stage, const Weights& weights) {
  std::unordered_map<std::string, Stage::Member*> firsts;
  int kinds = 0;
  for (Stage::Member& member : stage.members) {
    std::optional<std::string> signature = signature_of(member, weights);
    Stage::Member* first =
        signature ? firsts.emplace(std::move(*signature), &member).first->second : &member;
    if (first != &member) {
      first->kind = first->kind < 0 ? kinds++ : first->kind;
      member.kind = first->kind;
    }
  }
}

const Form* LoweringCache::intern(Form form) {
  if (form.fact.constant && form.fact.constant->size() > max_tracked_elements) {
    return &forms_.emplace_back(std::move(form));
  }
  const std::uint64_t hash = hash_of(form);
  const auto [first, last] = forms_by_hash_.equal_range(hash);
  for (auto known = first; known != last; ++known) {
    if (are_equal(*known->second, form)) {
      return known->second;
    }
  }
  return forms_by_hash_.emplace(hash, &forms_.emplace_back(std::move(form)))->second;
}

std::optional<Lowered>& LoweringCache::entry(int kind, std::span<const PlannedValue> inputs) {
  key_.assign(1, kind);
  for (const PlannedValue& input : inputs) {
    key_.push_back(reinterpret_cast<std::intptr_t>(input.form));
    // Lowering may see that two inputs share a buffer.
    key_.push_back(input.buffer < 0 ? -1 : input_in(inputs, input.buffer));
  }
  return entries_[key_];
}

std::optional<Lowered> LoweringCache::generalize(std::span<const PlannedValue> inputs,
                                                 int first_new,
                                                 std::span<const int64_t> buffer_bytes,
                                                 Lowered done) const {
  const int input_count = static_cast<int>(inputs.size());
  done.new_buffer_bytes.assign(buffer_bytes.begin() + first_new, buffer_bytes.end());
  bool is_own = true;
  const auto borrow = [&](int buffer) {
    const auto source = sources_.find(buffer);
    const int input = source == sources_.end() ? input_count : input_in(inputs, source->second);
    is_own = is_own && input < input_count;
    done.borrowed.push_back({buffer, input, is_own ? source->second : -1});
    return input_count + static_cast<int>(done.new_buffer_bytes.size() + done.borrowed.size()) - 1;
  };
  const auto renumber = [&](int& buffer) {
    if (buffer >= first_new) {
      buffer += input_count - first_new;
    } else if (buffer >= 0) {
      const int input = input_in(inputs, buffer);
      buffer = input < input_count ? input : borrow(buffer);
    }
  };
  for (PlannedValue& output : done.outputs) {
    renumber(output.buffer);
  }
  for (PlannedOperation& planned : done.operations) {
    for (Place& place : planned.places) {
      renumber(place.buffer);
    }
    // Later nodes may share a working copy of an input, as of a mask, and should not each make one.
    if (std::holds_alternative<Copy>(planned.operation->primitive) &&
        planned.places[0].buffer < input_count) {
      is_own = is_own && std::ranges::count(done.outputs, planned.places[1].buffer,
                                            &PlannedValue::buffer) > 0;
    }
  }
  return is_own ? std::optional(std::move(done)) : std::nullopt;
}

}  // namespace tenon
