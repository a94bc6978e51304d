// QMoE is read as a MoE of dequantised weights. A rewrite lets integer weights stay quantised where
// a back end has kernels for that.

#include "ops/framework/attribute_lists.h"
#include "ops/framework/expectations.h"
#include "ops/microsoft/block_matrix.h"
#include "ops/microsoft/coded_weights.h"
#include "ops/microsoft/mixture_of_experts.h"
#include "ops/quantized/quantized_import.h"

namespace tenon {
namespace {

using enum ElementType;

enum class Format : std::uint8_t { integers, mxfp4, nvfp4, fp8 };

/// One of fc1, fc2 and fc3.
struct Layer {
  Layer(const Import& node, size_t number)
      : weights(node.input(2 + 3 * number)),
        scales(node.input(3 + 3 * number)),
        bias(node.input(4 + 3 * number)),
        zero_points(node.input(11 + number)),
        factors(node.input(15 + number % 2)),
        bits(node.attributes.integer(fmt::format("fc{}_expert_weight_bits", number + 1),
                                     node.attributes.integer("expert_weight_bits", 4))) {}

  /// [experts, outputs, inputs]. The scales tell the outputs, however the weights lie.
  Shape shape() const {
    if (scales == nullptr || bits < 2 || bits > 8) {
      reject("its weights need scales, and from 2 to 8 bits");
    }
    const Shape stored = weight_shape(weights, 3);
    const int64_t outputs = weight_shape(scales, scales->fact.rank() == 2 ? 2 : 3)[1];
    return {stored[0], outputs, stored[1] * stored[2] * 8 / bits / std::max<int64_t>(outputs, 1)};
  }

  /// Whether the weights are declared as [experts, inputs, outputs in bytes].
  bool is_declared_transposed() const {
    return weights != nullptr && weight_shape(weights, 3)[1] != shape()[1];
  }

  Value* weights;
  Value* scales;
  Value* bias;
  Value* zero_points;
  Value* factors;
  int64_t bits;
};

/// With the attribute left out, each provider of ONNX Runtime assumes its own layout. Its tools
/// declare the weights transposed for NVIDIA's GPUs, which take only halves, and for no other.
bool is_for_cutlass(const Import& node) {
  const int64_t stated = node.attributes.integer("weights_prepacked", -1);
  if (stated >= 0 || !is_half(node.inputs[0]->fact.type)) {
    return stated > 0;
  }
  return Layer(node, 0).is_declared_transposed() || Layer(node, 1).is_declared_transposed();
}

Value* integer_weights(Import& node, const Layer& layer) {
  Builder& builder = node.builder;
  const Shape shape = layer.shape();
  const int64_t block =
      layer.scales->fact.rank() == 3 ? node.attributes.integer("block_size", 0) : 0;
  const Attributes attributes = {{"matrices", shape[0]},
                                 {"N", shape[1]},
                                 {"K", shape[2]},
                                 {"bits", layer.bits},
                                 {"block_size", block > 0 ? block : round_up(shape[2], 8)},
                                 {"accuracy_level", node.attributes.integer("accuracy_level", 0)}};
  const ElementType type = node.inputs[0]->fact.type;
  Value* zero_points = layer.zero_points;
  if (zero_points != nullptr && zero_points->fact.rank() == 2) {
    // With one for each row, they are packed along the rows.
    Value* count = builder.constant(Tensor::from<int64_t>({}, {shape[1]}));
    zero_points = builder.cast(
        add_or_compute(builder, "Unpack", {zero_points, count}, {{"bits", layer.bits}}), type);
  }
  Value* quants = is_for_cutlass(node)
                      ? from_cutlass_layout(builder, layer.weights, attributes, false)
                      : layer.weights;
  return builder.add("DequantizeMatrix", {quants, builder.cast(layer.scales, type), zero_points},
                     attributes);
}

Value* float_weights(Import& node, Layer layer, Format format) {
  CodedWeights coded{.table = table_of(format == Format::fp8 ? float8e4m3fn : float4e2m1),
                     .shape = {},
                     .type = node.inputs[0]->fact.type};
  if (format == Format::fp8) {
    const int64_t block = node.attributes.integer("block_size", 0);
    coded.shape = weight_shape(layer.weights, 3);
    coded.block_rows = block;
    coded.block_columns = block;
    (block > 0 ? layer.factors : layer.scales) = nullptr;
  } else {
    layer.bits = 4;
    coded.shape = layer.shape();
    coded.block_columns = format == Format::mxfp4 ? 32 : 16;
    coded.is_transposed =
        format == Format::mxfp4 || node.attributes.integer("weights_prepacked", -1) != 1;
  }
  if (layer.scales == nullptr && layer.factors == nullptr) {
    reject("its weights need scales");
  }
  return decode_weights(node.builder, coded, layer.weights, layer.scales, layer.factors);
}

void import_quantized_experts(Import& node) {
  constexpr size_t router_weights = 14;
  const auto format =
      choice_attribute<Format>(node.attributes, "quant_type", {"int", "fp4", "nvfp4", "fp8"});
  node.required(5);
  std::vector<Value*> inputs = {node.inputs[0], node.inputs[1]};
  for (size_t number = 0; number < experts::layers.size(); ++number) {
    const Layer layer(node, number);
    Value* weights = nullptr;
    if (layer.weights != nullptr) {
      weights = format == Format::integers ? integer_weights(node, layer)
                                           : float_weights(node, layer, format);
    }
    inputs.insert(inputs.end(), {weights, layer.bias});
  }
  inputs.push_back(node.input(router_weights));
  // ONNX Runtime's CPU provider, for which such weights are laid out, takes the softmax of the
  // chosen logits whatever the attributes say.
  if (format == Format::integers && !node.attributes.has("weights_prepacked") &&
      !is_for_cutlass(node)) {
    node.attributes.erase("use_sparse_mixer");
    if (inputs.back() == nullptr) {
      node.attributes.set("normalize_routing_weights", int64_t{1});
    }
  }
  node.results = {node.builder.add("com.microsoft.MoE", inputs, node.attributes)};
}

/// [tokens, experts], as float32.
Value* router_scores(Import& node) {
  Builder& builder = node.builder;
  Value* logits = builder.cast(node.inputs[0], float32);
  if (Value* projection = node.input(2)) {
    logits = delegate(node, "Gemm", {logits, builder.cast(projection, float32)},
                      {{"transB", int64_t{1}}})[0];
  }
  return builder.add("Sigmoid", {builder.add("Flatten", {logits}, {{"axis", int64_t{-1}}})});
}

/// `if_chosen` for the `count` largest `ranks` of each row, and `otherwise` for the rest.
Value* keep_top(Import& node, Value* ranks, int64_t count, Value* if_chosen, Value* otherwise) {
  Builder& builder = node.builder;
  Value* places = delegate(node, "TopK", {ranks, builder.integers({count})}, {}, 2)[1];
  const auto filled = [&](Value* like, double flag) {
    return builder.add("Expand", {builder.scalar(boolean, flag), builder.add("Shape", {like})});
  };
  Value* is_chosen = builder.add("ScatterElements", {filled(ranks, 0), places, filled(places, 1)},
                                 {{"axis", int64_t{1}}});
  return builder.add("Where", {is_chosen, if_chosen, otherwise});
}

/// DeepSeek-V3's router: it chooses the best groups of experts, and then the best experts in them.
void import_group_router(Import& node) {
  Builder& builder = node.builder;
  const Attributes& attributes = node.attributes;
  const int64_t groups = positive_attribute(attributes, "n_group", 1);
  const int64_t size = weight_shape(node.inputs[1], 1)[0] / groups;
  Value* scores = router_scores(node);
  Value* biased = builder.add("Add", {scores, node.inputs[1]});
  Value* by_group = builder.reshape(biased, {0, groups, size});
  Value* count =
      builder.integers({std::min(size, positive_attribute(attributes, "group_topk", 2))});
  Value* merits = builder.add(
      "ReduceSum", {delegate(node, "TopK", {by_group, count}, {}, 2)[0], builder.integers({2})},
      {{"keepdims", int64_t{0}}});
  Value* handicaps = keep_top(node, merits, positive_attribute(attributes, "topk_group", 1),
                              builder.scalar(float32, 0),
                              builder.scalar(float32, -std::numeric_limits<double>::infinity()));
  Value* ranks =
      builder.add("Add", {by_group, builder.add("Unsqueeze", {handicaps, builder.integers({2})})});
  Value* logarithms =
      builder.add("Log", {builder.add("Max", {scores, builder.scalar(float32, 1e-20)})});
  Value* routed =
      keep_top(node, builder.add("Flatten", {ranks}), positive_attribute(attributes, "top_k"),
               logarithms, builder.scalar(float32, attributes.real("router_sentinel", -10000)));
  node.results = {builder.cast(routed, node.inputs[0]->fact.type), biased, scores};
}

}  // namespace

constexpr auto quantized_experts_table = std::to_array<Operator>({
    {.name = "com.microsoft.QMoE",
     .min_inputs = 3,
     .max_inputs = 17,
     .attributes = "k activation_type activation_alpha activation_beta normalize_routing_weights "
                   "swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer "
                   "quant_type block_size accuracy_level weights_prepacked expert_weight_bits "
                   "fc1_expert_weight_bits fc2_expert_weight_bits fc3_expert_weight_bits",
     .import = import_quantized_experts},
    {.name = "com.microsoft.MoEGroupRouter",
     .min_inputs = 2,
     .max_inputs = 3,
     .max_outputs = 3,
     .attributes = "top_k n_group topk_group group_topk router_sentinel",
     .import = import_group_router},
});
extern constexpr OperatorTable quantized_experts_operators = quantized_experts_table;

}  // namespace tenon
