// BatchNormalization, which expands into plain operators and those of batch_statistics.cpp.
// Parameters of more than one axis, which go with `spatial` = 0 in old opsets, meet the input's
// axes from the channels on.

#include "ops/autodiff/backward.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"
#include "ops/norm/norms.h"

namespace tenon {
namespace {

bool is_training(const Import& node) {
  if (node.opset >= 14) {
    return node.attributes.flag("training_mode");
  }
  return node.opset >= 7 ? node.output_count > 1 : !node.attributes.flag("is_test");
}

class Expansion {
 public:
  explicit Expansion(Import& node)
      : node_(node),
        builder_(node.builder),
        type_(node.inputs[0]->fact.type),
        wide_(is_half(type_) ? ElementType::float32 : type_) {}

  /// The mean comes off first, since a large one would cancel the digits of a scaled x. Constant
  /// statistics fold, and rewrites then move both sums and the product into a convolution in front.
  void infer() {
    Value* centered = builder_.add("Add", {input(0), aligned(builder_.add("Neg", {input(3)}))});
    Value* factor = builder_.add("Div", {input(1), deviation_for(input(4))});
    Value* shift = aligned(input(2));
    Value* scaled = builder_.add("Mul", {centered, aligned(factor)});
    node_.results = {builder_.cast(builder_.add("Add", {scaled, shift}), type_)};
  }

  void train() {
    // Without `spatial`, each element of an example is a channel.
    const bool flattens =
        !node_.attributes.flag("spatial", true) || node_.inputs[0]->fact.rank() == 1;
    Value* x = flattens ? builder_.add("Flatten", {node_.inputs[0]}) : node_.inputs[0];
    const auto like_scale = [&](Value* values) {
      return flattens ? reshape_like(builder_, values, node_.inputs[1]) : values;
    };
    const std::vector<Value*> moments =
        builder_.add_node(*find_operator("ChannelMoments"), {x}, {}, 2).outputs;
    const auto by_channel = [&](Value* values) {
      return builder_.align_to_axis(reshape_like(builder_, values, moments[0]), x, 1);
    };
    Value* inverse = builder_.add("Reciprocal", {deviation_for(moments[1])});
    Value* result =
        builder_.add(batch_normalize_operator, {x, by_channel(moments[0]), by_channel(inverse),
                                                by_channel(input(1)), by_channel(input(2))});
    Value* mean = like_scale(moments[0]);
    Value* variance = like_scale(moments[1]);
    node_.results = {flattens ? reshape_like(builder_, result, node_.inputs[0]) : result,
                     running(3, mean), running(4, variance), builder_.cast(mean, type_),
                     builder_.cast(variance, type_)};
  }

 private:
  Value* input(size_t index) { return builder_.cast(node_.inputs[index], wide_); }

  Value* aligned(Value* parameter) {
    // A one-axis input has a single channel.
    Value* x = node_.inputs[0];
    return builder_.align_to_axis(parameter, x, x->fact.rank() == 1 ? 0 : 1);
  }

  Value* deviation_for(Value* variance) {
    Value* epsilon = builder_.scalar(wide_, node_.attributes.real("epsilon", 1e-5F));
    return builder_.add("Sqrt", {builder_.add("Add", {variance, epsilon})});
  }

  Value* running(size_t index, Value* current) {
    const double momentum = node_.attributes.real("momentum", 0.9F);
    Value* kept = builder_.add("Mul", {input(index), builder_.scalar(wide_, momentum)});
    Value* added = builder_.add("Mul", {current, builder_.scalar(wide_, 1 - momentum)});
    return builder_.cast(builder_.add("Add", {kept, added}), node_.inputs[index]->fact.type);
  }

  Import& node_;
  Builder& builder_;
  ElementType type_;
  ElementType wide_;
};

/// The shape that each parameter has, for an input of this shape.
Dims parameter_shape(const Attributes& attributes, const Dims& input) {
  if (input.size() < 2) {
    return {1};
  }
  return {input.begin() + 1, attributes.flag("spatial", true) ? input.begin() + 2 : input.end()};
}

/// For BatchNormInput, which hands on the first of the node's inputs. Without it, the expansion
/// would broadcast an input and parameters that do not fit each other. A scalar serves every
/// channel.
void check_parameters(Inference& inference) {
  constexpr std::array names = {"scale", "bias", "mean", "variance"};
  if (inference.rank(0) == 0) {
    reject("it needs an input of [batch, channels, ...], and got {}",
           inference.input(0).description());
  }
  for (size_t index = 0; index < names.size(); ++index) {
    if (inference.rank(index + 1) > 0) {
      expect_shape(inference, index + 1, names[index],
                   parameter_shape(inference.attributes, inference.shape(0)));
    }
  }
  same_shape(inference);
}

void import_batch_normalization(Import& node) {
  // It fails here on what is known at load, and stays only to check the rest in each plan.
  Value* checked = node.builder.add("BatchNormInput", node.inputs, node.attributes);
  const std::optional<Dims>& input = node.inputs[0]->fact.shape;
  const auto fits = [&](const Value* parameter) {
    return input && (parameter->fact.shape == Dims() ||
                     parameter->fact.shape == parameter_shape(node.attributes, *input));
  };
  if (!std::ranges::all_of(std::span(node.inputs).subspan(1), fits)) {
    node.inputs[0] = checked;
  }
  if (is_training(node)) {
    Expansion(node).train();
    return;
  }
  if (node.outputs_read > 1) {
    reject("it has more than one output only in training mode");
  }
  Expansion(node).infer();
}

}  // namespace

constexpr auto batch_norm_table = std::to_array<Operator>({
    {.name = "BatchNormalization",
     .min_inputs = 5,
     .max_inputs = 5,
     .max_outputs = 5,
     .attributes = "epsilon momentum training_mode spatial is_test consumed_inputs",
     .traits = {.untrained_inputs = InputSet::from(3)},
     .import = import_batch_normalization},
    {.name = "BatchNormInput",
     .internal = true,
     .shape = check_parameters,
     .lower = [](Lowering& lowering) { lowering.results = {lowering.input(0)}; },
     .gradient = [](Backward& backward) { backward.results[0] = backward.gradient(); }},
});
extern constexpr OperatorTable batch_norm_operators = batch_norm_table;

}  // namespace tenon
