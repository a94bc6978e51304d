// BatchNormalization, which expands into plain operators. Parameters of more than one axis, which
// go with `spatial` = 0 in old opsets, meet the input's axes from the channels on.

#include "ops/core/builder.h"
#include "ops/core/inference.h"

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
    node_.results = {scale_and_shift(centered, factor_for(input(4)), input(2))};
  }

  void train() {
    Value* x = input(0);
    Value* axes = builder_.integers({0});
    if (node_.attributes.flag("spatial", true)) {
      axes = builder_.add("Concat", {axes, builder_.axes_from(2, x)}, {{"axis", int64_t{0}}});
    }
    const auto mean_of = [&](Value* values) {
      return builder_.add("ReduceMean", {values, axes}, {{"keepdims", int64_t{0}}});
    };
    Value* mean = mean_of(x);
    Value* centered = builder_.add("Sub", {x, aligned(mean)});
    Value* variance = mean_of(builder_.add("Mul", {centered, centered}));
    node_.results = {scale_and_shift(centered, factor_for(variance), input(2)), running(3, mean),
                     running(4, variance), builder_.cast(mean, type_),
                     builder_.cast(variance, type_)};
  }

 private:
  Value* input(size_t index) { return builder_.cast(node_.inputs[index], wide_); }

  Value* aligned(Value* parameter) {
    // A one-axis input has a single channel.
    Value* x = node_.inputs[0];
    return builder_.align_to_axis(parameter, x, x->fact.rank() == 1 ? 0 : 1);
  }

  Value* factor_for(Value* variance) {
    Value* epsilon = builder_.scalar(wide_, node_.attributes.real("epsilon", 1e-5F));
    Value* deviation = builder_.add("Sqrt", {builder_.add("Add", {variance, epsilon})});
    return builder_.add("Div", {input(1), deviation});
  }

  Value* scale_and_shift(Value* x, Value* factor, Value* shift) {
    Value* aligned_shift = aligned(shift);
    Value* scaled = builder_.add("Mul", {x, aligned(factor)});
    return builder_.cast(builder_.add("Add", {scaled, aligned_shift}), type_);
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

void import_batch_normalization(Import& node) {
  if (is_training(node)) {
    Expansion(node).train();
    return;
  }
  if (node.outputs_read > 1) {
    reject("it has more than one output only in training mode");
  }
  Expansion(node).infer();
}

constexpr auto operators = std::to_array<Operator>({
    {.name = "BatchNormalization",
     .min_inputs = 5,
     .max_inputs = 5,
     .max_outputs = 5,
     .attributes = "epsilon momentum training_mode spatial is_test consumed_inputs",
     .import = import_batch_normalization},
});

}  // namespace

std::span<const Operator> batch_norm_operators() {
  return operators;
}

}  // namespace tenon
