#include "graph/graph.h"

#include <algorithm>

#include "base/text/text.h"

namespace tenon {

std::string Origin::description() const {
  return operator_name + " " + in_quotes(node_name);
}

Value* Graph::add_value(Fact fact) {
  may_have_dead_ = true;
  values_.push_back({.id = values_.size(), .fact = std::move(fact)});
  return &values_.back();
}

Value* Graph::add_input(Fact fact) {
  inputs_.push_back(add_value(std::move(fact)));
  return inputs_.back();
}

Value* Graph::add_constant(const Tensor& tensor) {
  return add_value(Fact::of_constant(tensor));
}

void Graph::add_output(Value* value) {
  ++value->uses;
  outputs_.push_back(value);
}

Node& Graph::insert(Position position, Node node, std::vector<Fact> output_facts) {
  Node& inserted = *nodes_.insert(position, std::move(node));
  for (Value* input : inserted.inputs) {
    if (input != nullptr) {
      ++input->uses;
    }
  }
  for (Fact& fact : output_facts) {
    inserted.outputs.push_back(add_value(std::move(fact)));
    inserted.outputs.back()->producer = &inserted;
  }
  return inserted;
}

void Graph::replace(Value* old_value, Value* new_value) {
  may_have_dead_ = true;
  old_value->replacement = new_value;
  new_value->uses += std::exchange(old_value->uses, 0);
  retire_if_unused(old_value);
}

void Graph::follow_replacements(std::vector<Value*>& values) {
  for (Value*& value : values) {
    while (value != nullptr && value->replacement != nullptr) {
      value = value->replacement;
    }
  }
}

void Graph::retire_if_unused(Value* value) {
  const auto is_unused = [](const Value* candidate) { return candidate->uses == 0; };
  std::vector<Value*> pending = {value};
  while (!pending.empty()) {
    Value* candidate = pending.back();
    pending.pop_back();
    if (!is_unused(candidate)) {
      continue;
    }
    // Frees a weight as soon as the last node that read it is folded.
    candidate->fact.constant.reset();
    Node* node = candidate->producer;
    if (node == nullptr || node->dead || !std::ranges::all_of(node->outputs, is_unused)) {
      continue;
    }
    node->dead = true;
    follow_replacements(node->inputs);
    for (Value* input : node->inputs) {
      if (input != nullptr) {
        --input->uses;
        pending.push_back(input);
      }
    }
  }
}

void Graph::erase_dead_nodes() {
  follow_replacements(outputs_);
  if (!std::exchange(may_have_dead_, false)) {
    return;
  }
  for (Value& value : values_) {
    if (value.uses == 0) {
      retire_if_unused(&value);
    }
  }
  for (const Node& node : nodes_) {
    if (node.dead) {
      for (Value* output : node.outputs) {
        output->producer = nullptr;
      }
    }
  }
  nodes_.remove_if([](const Node& node) { return node.dead; });
}

}  // namespace tenon
