#include "ops/autodiff/backward.h"
#include "training/step_graph.h"

namespace tenon {
namespace {

constexpr int64_t ignored_class = -100;

Value* add_cross_entropy(Builder& builder, Value* scores, Value* target) {
  Value* rows = builder.add("Flatten", {scores}, {{"axis", int64_t{-1}}});
  Value* classes =
      builder.add("Reshape", {target, builder.add("Shape", {rows}, {{"end", int64_t{1}}})});
  return builder.add("NegativeLogLikelihoodLoss", {builder.add("LogSoftmax", {rows}), classes},
                     {{"ignore_index", ignored_class}});
}

Value* add_losses(Builder& builder, Loss loss, Value* output, Value* target) {
  if (loss == Loss::given) {
    return output;
  }
  if (loss == Loss::cross_entropy) {
    return add_cross_entropy(builder, output, target);
  }
  // A target must not broadcast: [rows] against [rows, 1] would compare every pair.
  target = reshape_like(builder, target, output);
  if (loss == Loss::binary_cross_entropy) {
    return builder.add("Sub",
                       {builder.add("Softplus", {output}), builder.add("Mul", {output, target})});
  }
  Value* error = builder.add("Sub", {output, target});
  return builder.add("Mul", {error, error});
}

}  // namespace

ElementType target_type(Loss loss, ElementType output) {
  return loss == Loss::cross_entropy ? ElementType::int64 : output;
}

Value* add_mean_loss(Builder& builder, Loss loss, Value* output, Value* target) {
  Value* mean = builder.add("ReduceMean", {add_losses(builder, loss, output, target)},
                            {{"keepdims", int64_t{0}}});
  return builder.cast(mean, ElementType::float64);
}

}  // namespace tenon
