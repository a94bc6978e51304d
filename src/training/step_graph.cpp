#include "training/step_graph.h"

#include <set>

#include "base/text/text.h"
#include "onnx/document.h"
#include "ops/autodiff/differentiate.h"
#include "ops/framework/inference.h"
#include "ops/random/dropout.h"
#include "passes/rules.h"
#include "passes/simplify/fold_budget.h"
#include "passes/training/training.h"
#include "runtime/session/arguments.h"
#include "training/optimizers.h"

namespace tenon {
namespace {

bool can_train(ElementType type) {
  return type == ElementType::float32 || type == ElementType::float64;
}

/// The initialisers that are floats without being weights.
std::set<std::string_view> settings_of(const onnx::Document& document) {
  std::set<std::string_view> names;
  for (const onnx::NodeMessage& node : document.model.graph.nodes) {
    const Operator* op = find_operator(node.operator_name);
    for (size_t index = 0; op != nullptr && index < node.inputs.size(); ++index) {
      if (op->is_shape_input(index) || op->traits.untrained_inputs.contains(index)) {
        names.insert(node.inputs[index]);
      }
    }
  }
  return names;
}

std::vector<std::string> weights_to_train(const std::filesystem::path& path,
                                          std::vector<std::string> asked) {
  const onnx::Document document(path);
  for (const std::string& name : asked) {
    const auto found = document.weights.find(name);
    if (found == document.weights.end() || !can_train(found->second.type)) {
      reject("the model has no float32 or float64 initialiser {}", in_quotes(name));
    }
  }
  if (asked.empty()) {
    const std::set<std::string_view> settings = settings_of(document);
    for (const auto& [name, weight] : document.weights) {
      if (can_train(weight.type) && weight.size() > 1 && !settings.contains(name)) {
        asked.emplace_back(name);
      }
    }
  }
  if (asked.empty()) {
    reject("the model has no float32 or float64 initialiser to train");
  }
  return asked;
}

/// A mask that the host draws would cut the plan in two, and a checkpoint could not resume it.
void draw_masks_from(Graph& graph, Value* seed) {
  const FoldBudget budget(graph);
  apply_rules(graph, {fold_constants});
  int64_t site = 0;
  for (auto node = graph.nodes().begin(); node != graph.nodes().end(); ++node) {
    const std::optional<double> ratio =
        is_operator(*node, "DropoutMask") ? node->inputs[1]->fact.scalar() : std::nullopt;
    if (ratio) {
      Builder builder(graph, node, node->origin);
      const DropoutKeys keys = add_dropout_keys(builder, node->inputs[0], seed, site++);
      graph.replace(node->output(), add_dropout_mask(builder, keys, static_cast<float>(*ratio)));
    }
  }
  apply_rules(graph, {});
}

/// It becomes the graph's only output.
void add_loss(StepGraph& step, const TrainerOptions& options) {
  onnx::Model& model = step.model;
  Graph& graph = model.graph;
  const size_t position = options.output.empty() ? 0
                                                 : output_positions(model, NameIndex(model.outputs),
                                                                    {options.output})[0];
  Value* output = std::ranges::find(model.named_values, model.outputs[position].name,
                                    &std::pair<std::string, Value*>::first)
                      ->second;
  if (!is_float(output->fact.type) || !output->fact.wrapping.is_plain()) {
    reject("a loss needs floats, and output {} is {}", in_quotes(model.outputs[position].name),
           model.outputs[position].description());
  }
  Value* target = nullptr;
  if (options.loss != Loss::given) {
    for (const std::vector<ValueInfo>* inputs : {&model.inputs, &model.optional_inputs}) {
      if (std::ranges::count(*inputs, options.target, &ValueInfo::name) > 0) {
        reject("the model has an input {}, so the target needs another name",
               in_quotes(options.target));
      }
    }
    step.target = {options.target, target_type(options.loss, output->fact.type), std::nullopt};
    // A step passes it as a list, so that all ranks are known.
    target =
        graph.add_input({step.target->type, Dims{Dim::of_input({graph.inputs().size(), 0}, "")}});
  }
  Builder builder(graph, graph.nodes().end(), {"The loss against", options.target});
  Value* loss = add_mean_loss(builder, options.loss, output, target);
  graph.add_output(loss);
  graph.erase_dead_nodes();
}

}  // namespace

StepGraph make_step_graph(const std::filesystem::path& path, const TrainerOptions& options,
                          const Capabilities& capabilities) {
  const std::vector<std::string> names = weights_to_train(path, options.weights);
  StepGraph step{
      onnx::read_model(path, options.session, onnx::Scalars::as_declared, names), std::nullopt, {}};
  const onnx::Model& model = step.model;
  Graph& graph = step.model.graph;
  add_loss(step, options);
  draw_masks_from(graph, graph.add_input(Fact::of_shape(ElementType::int64, {})));
  prepare_for_differentiation(graph, capabilities);

  std::vector<Value*> sources(model.optional_inputs.size());
  for (size_t index = 0; index < sources.size(); ++index) {
    if (std::ranges::count(names, model.optional_inputs[index].name) > 0) {
      sources[index] = graph.inputs()[model.inputs.size() + index];
    }
  }
  Builder builder(graph, graph.nodes().end(), {"Optimizer", ""});
  const Seed seed{graph.outputs()[0], builder.scalar(ElementType::float64, 1)};
  const std::vector<Value*> gradients = differentiate(graph, {&seed, 1}, sources);
  for (size_t index = 0; index < sources.size(); ++index) {
    if (gradients[index] != nullptr) {
      step.weights.push_back(index);
      graph.add_output(gradients[index]);
    } else if (sources[index] != nullptr && !options.weights.empty()) {
      reject("the loss does not depend on {}", in_quotes(model.optional_inputs[index].name));
    }
  }
  if (step.weights.empty()) {
    reject("the loss depends on none of the weights");
  }

  Value* factors = graph.add_input(
      Fact::of_shape(ElementType::float64, step_factors(options.optimizer, 1).shape()));
  for (const size_t index : step.weights) {
    const Fact like = Fact::of_shape(model.defaults[index].type(), model.defaults[index].shape());
    Value* gradient = graph.add_input(like);
    std::vector<Value*> old(1 + state_names(options.optimizer).size(), sources[index]);
    std::generate(old.begin() + 1, old.end(), [&] { return graph.add_input(like); });
    for (Value* updated : add_update(builder, options.optimizer, factors, gradient, old)) {
      graph.add_output(updated);
    }
  }
  optimize_differentiated(graph, capabilities);
  return step;
}

}  // namespace tenon
