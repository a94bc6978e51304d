// Joins chains of element-wise nodes into one program, so that what passes between them never
// reaches memory.

#include <algorithm>

#include "ops/framework/formula.h"
#include "ops/norm/norms.h"
#include "passes/rules.h"

namespace tenon {
namespace {

/// It bounds a kernel's parameters on the GPU.
constexpr size_t max_inputs = 8;
constexpr size_t max_node_inputs = 64;

/// Builds one program from several nodes, loading each outside value once.
class Fusion {
 public:
  explicit Fusion(const Node& root) : result_rank_(root.output()->fact.rank()) {}

  /// The result of `node`, with the producer of its input `inner` (if that is not null) inlined.
  Term compute(const Node& node, const Value* inner) {
    const Term inlined = inner == nullptr ? Term() : compute(*inner->producer, nullptr);
    std::vector<Term> operands;
    for (Value* input : node.inputs) {
      if (input == nullptr) {
        operands.emplace_back();
      } else {
        operands.push_back(input == inner ? inlined : load(input));
      }
    }
    return inline_program(program_, *program_of(node), operands);
  }

  const std::vector<Value*>& inputs() const { return inputs_; }

  /// False if dropping the scalars from the inputs would lose some of the result's axes.
  bool keeps_shape() const {
    const auto has_all_axes = [&](const Value* input) {
      return input->fact.rank() == result_rank_;
    };
    return std::ranges::any_of(inputs_, has_all_axes);
  }

 private:
  Term load(Value* value) {
    const std::optional<Tensor>& constant = value->fact.constant;
    if (constant && constant->size() == 1 &&
        (value->fact.rank() == 0 || result_rank_ > value->fact.rank())) {
      return load_constant(program_, constant->type(), constant->data());
    }
    const auto index = static_cast<size_t>(std::ranges::find(inputs_, value) - inputs_.begin());
    if (index == inputs_.size()) {
      inputs_.push_back(value);
      loads_.push_back(load_input(program_, index, value->fact.type));
    }
    return loads_[index];
  }

  int64_t result_rank_;
  Program program_;
  std::vector<Value*> inputs_;
  std::vector<Term> loads_;
};

/// A program would not know of an operator's own gradient. A wider node cannot fit, and trying it
/// with each of its inputs would take long.
bool can_fuse(const Node& node) {
  return node.op->formula != nullptr && node.op->gradient == nullptr &&
         node.inputs.size() <= max_node_inputs;
}

/// Only `node` may read the value, and it must not broadcast it: that would repeat the work.
bool can_inline(const Value* value, const Node& node) {
  return value != nullptr && value->producer != nullptr && can_fuse(*value->producer) &&
         value->uses == std::ranges::count(node.inputs, value) &&
         !known_to_broadcast(value->fact, node.output()->fact);
}

bool replace_with_fusion(Rewrite& rewrite, const Value* inner) {
  Fusion fusion(rewrite.node);
  const auto program = std::make_shared<const Program>(finish(fusion.compute(rewrite.node, inner)));
  if (!fusion.keeps_shape() || fusion.inputs().size() > max_inputs ||
      program->instructions.size() > rewrite.capabilities.max_program_length) {
    return false;
  }
  Attributes attributes;
  attributes.set(program_attribute, std::any(SharedProgram(program)));
  rewrite.replace(rewrite.builder.add("FusedElementwise", fusion.inputs(), attributes));
  // A chain would otherwise keep the program of each of its beginnings until the pass ends.
  if (inner != nullptr && inner->producer->dead) {
    inner->producer->attributes = {};
  }
  return true;
}

}  // namespace

/// Inlines one producer at a time. A node with none to inline still takes its scalars in.
bool fuse_elementwise(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  if (!can_fuse(node) || is_opaque(node.output()->fact.type)) {
    return false;
  }
  for (const Value* input : node.inputs) {
    if (can_inline(input, node) && replace_with_fusion(rewrite, input)) {
      return true;
    }
  }
  return !is_operator(node, "FusedElementwise") && replace_with_fusion(rewrite, nullptr);
}

/// Each reader of a batch norm works it out anew. That reads no more memory, and stores nothing.
bool inline_batch_norm(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  return can_fuse(node) && std::ranges::any_of(node.inputs, [&](const Value* input) {
           return made_by(input, batch_normalize_operator) != nullptr &&
                  !known_to_broadcast(input->fact, node.output()->fact) &&
                  replace_with_fusion(rewrite, input);
         });
}

}  // namespace tenon
