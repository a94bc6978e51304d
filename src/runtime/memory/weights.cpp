#include "runtime/memory/weights.h"

#include <algorithm>

#include "ops/operator.h"

namespace tenon {
namespace {

struct Readers {
  /// The nodes that read it when they run, each with the index of its input.
  std::vector<std::pair<const Node*, size_t>> in_runs;
  bool needed_on_host = false;
};

std::vector<Readers> readers_by_value(const Graph& graph, const std::vector<Stage>& stages) {
  std::vector<Readers> readers(graph.value_count());
  for (const Stage& stage : stages) {
    for (const auto& [node, decides_shapes, kind] : stage.members) {
      for (size_t index = 0; index < node->inputs.size(); ++index) {
        const Value* input = node->inputs[index];
        if (input == nullptr || !input->is_constant() || node->op->reads_only_shapes) {
          continue;
        }
        if (decides_shapes || stage.runs_on_host || node->op->is_shape_input(index)) {
          readers[input->id].needed_on_host = true;
        } else {
          readers[input->id].in_runs.emplace_back(node, index);
        }
      }
    }
  }
  for (const Value* output : graph.outputs()) {
    readers[output->id].needed_on_host = true;
  }
  return readers;
}

}  // namespace

const Weight& LoadedWeights::load(const Tensor& constant, const WeightUse& use, Device& device) {
  std::vector<Form>& known = forms[constant.data()];
  for (const Form& form : known) {
    if (form.type == constant.type() && form.shape == constant.shape() && form.use == use) {
      return form.weight;
    }
  }
  Weight weight = device.load_weight(constant, use);
  if (sharing) {
    weight.memory = sharing->share(std::move(weight.memory), weight.bytes);
  }
  known.push_back({constant.type(), constant.shape(), use, std::move(weight)});
  return known.back().weight;
}

Weights::Weights(Graph& graph, const std::vector<Stage>& stages, Device& device,
                 LoadedWeights& loaded) {
  const std::vector<Readers> readers = readers_by_value(graph, stages);
  for (Value& value : graph.values()) {
    std::optional<Tensor>& constant = value.fact.constant;
    if (!constant || !value.is_constant()) {
      continue;
    }
    for (const auto& [node, index] : readers[value.id].in_runs) {
      const WeightUse use =
          node->op->weight_use == nullptr ? WeightUse() : node->op->weight_use(*node, index);
      by_reader_[{node, index}] = loaded.load(*constant, use, device);
    }
    if (constant->type() == ElementType::string) {
      // The weights point to its text, which is never in the file.
      continue;
    }
    if (readers[value.id].needed_on_host || constant->size() <= max_tracked_elements) {
      constant = constant->clone();
    } else {
      constant.reset();
    }
  }
}

const Weight* Weights::find(const Node& node, size_t input) const {
  const auto found = by_reader_.find({&node, input});
  return found == by_reader_.end() ? nullptr : &found->second;
}

}  // namespace tenon
