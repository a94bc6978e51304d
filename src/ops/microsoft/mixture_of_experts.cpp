// com.microsoft.MoE. Each token goes through the k small networks that its router scores highest,
// and their results are weighed. The matmuls are GroupedMatMuls, so no other expert does any work.

#include "ops/microsoft/mixture_of_experts.h"

#include "base/text/text.h"
#include "ops/framework/builder.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"
#include "ops/microsoft/block_matrix.h"

namespace tenon {
namespace {

using namespace experts;

/// The values of swiglu_fusion: how the first layer holds both a gate and what that multiplies.
enum Fusion : std::uint8_t { apart, interleaved, halves };

std::string activation_of(const Attributes& attributes) {
  std::string name = attributes.text("activation_type", "relu");
  if (std::ranges::count(split("relu relu2 gelu silu identity swiglu geglu", ' '), name) == 0) {
    reject("it has no activation {}", in_quotes(name));
  }
  return name;
}

Fusion fusion_of(const Inference& inference) {
  const int64_t stated = inference.attributes.integer("swiglu_fusion", apart);
  if (stated < apart || stated > halves) {
    reject("swiglu_fusion is {}; it must be 0, 1 or 2", stated);
  }
  if (!activation_of(inference.attributes).ends_with("glu")) {
    return apart;
  }
  if (inference.has(linear_layer) == (stated != apart)) {
    reject("a gated activation needs either fc3_experts_weights or a swiglu_fusion of 1 or 2");
  }
  return static_cast<Fusion>(stated);
}

/// Older files hold the same bytes under a shape whose last two sizes are swapped.
void import_experts(Import& node) {
  if (node.attributes.flag("use_sparse_mixer")) {
    node.remark(
        "the sparse mixer is used, as by ONNX Runtime on a GPU; its CPU provider ignores "
        "it");
  }
  const Dims shape = node.inputs[tokens]->fact.shape.value_or(Dims());
  for (const Input layer : layers) {
    const Value* weights = node.input(layer);
    const Shape stated =
        weights == nullptr ? Shape() : weights->fact.fixed_shape().value_or(Shape());
    const size_t width_axis = layer == last_layer ? 1 : 2;
    if (!shape.empty() && stated.size() == 3 && shape.back() != stated[width_axis] &&
        shape.back() == stated[3 - width_axis]) {
      Value* swapped = node.builder.integers({stated[0], stated[2], stated[1]});
      node.inputs[layer] = node.builder.add("Reshape", {node.inputs[layer], swapped});
    }
  }
}

const BlockMatMul* format_of(const Attributes& attributes, Input layer) {
  return attributes.attached<BlockMatMul>(format_attribute_of(layer));
}

ElementType experts_type(const Inference& inference) {
  expect_one_type(inference, {tokens, logits, mixing_weights});
  for (const Input layer : layers) {
    const bool is_quantized = format_of(inference.attributes, layer) != nullptr;
    expect_one_type(inference,
                    {tokens, is_quantized ? scales_of(layer) : size_t{layer}, layer + size_t{1}});
  }
  return inference.input(tokens).type;
}

void check_layer(const Inference& inference, Input layer, std::string_view name,
                 const Dims& shape) {
  const BlockMatMul* format = format_of(inference.attributes, layer);
  if (format != nullptr && known_to_differ(shape[2], format->k_size)) {
    reject("{} takes {} inputs, not {}", name, format->k_size, shape[2].to_string());
  }
  expect_shape(inference, layer, fmt::format("{}_experts_weights", name),
               {shape[0], shape[1], format != nullptr ? any_size() : shape[2]});
  expect_shape(inference, layer + 1, fmt::format("{}_experts_bias", name), {shape[0], shape[1]});
  if (inference.has(layer + 1) && !inference.has(layer)) {
    reject("{0}_experts_bias needs {0}_experts_weights", name);
  }
}

void experts_shape(Inference& inference) {
  const Dims& shape = inference.shape(tokens);
  if (shape.size() < 2) {
    reject("its input must have 2 axes or more, and is {}", inference.input(tokens).description());
  }
  const Dim& width = shape.back();
  expect_rank(inference, last_layer, "fc2_experts_weights", 3);
  const Dim& experts = inference.shape(last_layer)[0];
  const BlockMatMul* format = format_of(inference.attributes, last_layer);
  const Dim inner = format != nullptr ? format->k_size : inference.shape(last_layer)[2];
  expect_shape(inference, logits, "router_probs",
               {product(std::span(shape).first(shape.size() - 1)), experts});
  expect_shape(inference, mixing_weights, "router_weights", inference.shape(logits));
  check_layer(inference, first_layer, "fc1",
              {experts, inner * (fusion_of(inference) == apart ? 1 : 2), width});
  check_layer(inference, last_layer, "fc2", {experts, width, inner});
  check_layer(inference, linear_layer, "fc3", {experts, inner, width});
  const int64_t chosen = positive_attribute(inference.attributes, "k", 1);
  if (experts.is_constant() && chosen > experts.value()) {
    reject("k is {}, and there are only {} experts", chosen, experts.value());
  }
  if (inference.attributes.flag("use_sparse_mixer") && chosen != 2) {
    reject("k is {}, and the sparse mixer chooses 2 experts", chosen);
  }
  same_shape(inference);
}

/// Both are [tokens, k].
struct Routes {
  View experts;
  View weights;
};

/// Each of the two choices is weighed by a softmax over itself and those experts, not yet chosen,
/// that score within 2% of it.
View sparse_mixer_weights(const Lowering& lowering, const View& scores, const View& best,
                          const View& choices) {
  Recorder& recorder = lowering.recorder;
  const int64_t count = scores.shape[0];
  const std::vector<View> inputs = {recorder.reshape(scores, {count, 1, scores.shape[1]}),
                                    recorder.reshape(best, {count, 2, 1}),
                                    recorder.reshape(slice(choices, 1, 0, 1), {count, 1, 1}),
                                    recorder.iota(scores.shape[1], 2, 3), recorder.iota(2, 1, 3)};
  const View shares = recorder.map(inputs, [](std::span<const Term> terms) {
    const Term gap = terms[1] - terms[0];
    const Term margin = apply(Opcode::maximum, apply(Opcode::abs, terms[0]), terms[1]) * 0.02;
    const Term is_far = margin < gap;
    const Term is_first_choice = apply(Opcode::equal, terms[2], terms[3]);
    const Term is_taken =
        select(is_first_choice, cast(terms[4], ElementType::boolean), is_first_choice);
    const Term zero = gap.constant(0);
    const Term share = apply(Opcode::exp, apply(Opcode::negate, gap));
    return select(is_taken, zero, select(is_far, zero, share));
  });
  const View totals = lowering.call("ReduceSum", {shares, Integers{2}}, {{"keepdims", int64_t{0}}});
  return lowering.call("Reciprocal", {totals});
}

Routes route(const Lowering& lowering) {
  const Attributes& attributes = lowering.attributes();
  const View scores =
      cast_view(lowering.recorder, lowering.input(logits), working_type(lowering.output_type()));
  const std::vector<View> top =
      lowering.call_many("TopK", {scores, Integers{attributes.integer("k", 1)}}, {}, 2);
  if (lowering.facts.has(mixing_weights)) {
    const View all = cast_view(lowering.recorder, lowering.input(mixing_weights), scores.type);
    const View given = lowering.call("GatherElements", {all, top[1]}, {{"axis", int64_t{1}}});
    if (!attributes.flag("normalize_routing_weights")) {
      return {top[1], given};
    }
    const View totals = lowering.call("ReduceSum", {given, Integers{1}});
    return {top[1], lowering.recorder.map({given, totals}, [](std::span<const Term> terms) {
              const Term zero = terms[1].constant(0);
              return select(apply(Opcode::equal, terms[1], zero), zero, terms[0] / terms[1]);
            })};
  }
  if (attributes.flag("use_sparse_mixer")) {
    return {top[1], sparse_mixer_weights(lowering, scores, top[0], top[1])};
  }
  if (attributes.flag("normalize_routing_weights")) {
    return {top[1], lowering.call("Softmax", {top[0]})};
  }
  return {top[1], lowering.call("GatherElements", {lowering.call("Softmax", {scores}), top[1]},
                                {{"axis", int64_t{1}}})};
}

Term swiglu(const Attributes& attributes, Term gate, Term linear) {
  const float limit = attributes.real("swiglu_limit", std::numeric_limits<float>::infinity());
  const Term high = gate.constant(limit);
  const bool limits_result = attributes.flag("swiglu_limit_after_activation");
  gate = limits_result ? gate : apply(Opcode::minimum, gate, high);
  gate = gate * apply(Opcode::sigmoid, gate * attributes.real("activation_alpha", 1));
  gate = limits_result ? apply(Opcode::minimum, gate, high) : gate;
  return gate *
         (clamp(linear, gate.constant(-limit), high) + attributes.real("activation_beta", 0));
}

Term activate(std::string_view name, Term x) {
  if (name == "identity") {
    return x;
  }
  if (name == "relu" || name == "relu2") {
    const Term positive = apply(Opcode::maximum, x, x.constant(0));
    return name == "relu" ? positive : positive * positive;
  }
  return apply(name == "silu" ? Opcode::silu : Opcode::gelu_tanh, x);
}

View run_layer(const Lowering& lowering, Input layer, const View& rows, const View& experts) {
  if (const BlockMatMul* format = format_of(lowering.attributes(), layer)) {
    Recorder& recorder = lowering.recorder;
    const auto dense = [&](size_t input) { return recorder.dense(lowering.input(input)); };
    const int64_t columns = lowering.facts.shape(layer)[1].value();
    View result = recorder.allocate(rows.type, {experts.shape[0], experts.shape[1], columns});
    recorder.emit(GroupedMatMul{*format},
                  {recorder.dense(rows), dense(layer), recorder.dense(experts), dense(layer + 1),
                   dense(scales_of(layer)), dense(scales_of(layer) + 1)},
                  reinterpret(result, {experts.size(), columns}));
    return result;
  }
  return lowering.call("GroupedMatMul",
                       {rows, lowering.input(layer), experts, lowering.input(layer + 1)},
                       {{"transB", int64_t{1}}});
}

/// What the last layer takes, as [tokens, k, inner width].
View hidden_units(const Lowering& lowering, const View& rows, const View& experts) {
  const View sums = run_layer(lowering, first_layer, rows, experts);
  const int64_t half = sums.shape[2] / 2;
  std::vector<View> parts = {sums};
  if (const Fusion fusion = fusion_of(lowering.facts); fusion == interleaved) {
    parts = {slice(sums, 2, 0, half, 2), slice(sums, 2, 1, half, 2)};
  } else if (fusion == halves) {
    parts = {slice(sums, 2, 0, half), slice(sums, 2, half, half)};
  } else if (lowering.facts.has(linear_layer)) {
    parts.push_back(run_layer(lowering, linear_layer, rows, experts));
  }
  const std::string name = activation_of(lowering.attributes());
  return lowering.recorder.map(parts, [&](std::span<const Term> terms) {
    const Term gate = to_working_type(terms[0]);
    if (name == "swiglu") {
      return cast(swiglu(lowering.attributes(), gate, to_working_type(terms[1])), sums.type);
    }
    const Term active = activate(name, gate);
    return cast(terms.size() > 1 ? active * to_working_type(terms[1]) : active, sums.type);
  });
}

void lower_experts(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View input = lowering.input(tokens);
  const int64_t width = input.extent(-1);
  const int64_t count = input.size() / width;
  const Routes routes = route(lowering);
  const int64_t chosen = routes.experts.shape[1];
  const View hidden =
      hidden_units(lowering, recorder.reshape(input, {count, width}), routes.experts);
  const View answers =
      run_layer(lowering, last_layer, recorder.reshape(hidden, {count * chosen, hidden.shape[2]}),
                recorder.reshape(routes.experts, {count * chosen, 1}));
  const View weighed = recorder.map(
      {recorder.reshape(answers, {count, chosen, width}),
       recorder.reshape(routes.weights, {count, chosen, 1})},
      [](std::span<const Term> terms) { return to_working_type(terms[0]) * terms[1]; });
  const View sums = lowering.call("ReduceSum", {weighed, Integers{1}});
  lowering.results = {recorder.reshape(cast_view(recorder, sums, input.type), input.shape)};
}

WeightUse experts_weight_use(const Node& node, size_t input) {
  const bool is_layer = input == first_layer || input == last_layer || input == linear_layer;
  if (input >= first_scales ||
      (is_layer && format_of(node.attributes, static_cast<Input>(input)) != nullptr)) {
    return {WeightUse::Kind::block_quants};
  }
  if (!is_layer || node.inputs[input]->fact.rank() != 3) {
    return {};
  }
  return {WeightUse::Kind::transposed_right_matrix};
}

}  // namespace

constexpr auto mixture_of_experts_table = std::to_array<Operator>({
    {.name = "com.microsoft.MoE",
     .min_inputs = 3,
     .max_inputs = 8,
     .attributes = "k activation_type activation_alpha activation_beta normalize_routing_weights "
                   "swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer",
     .accepts = Accepts::floats,
     .traits = {.role = Role::gemm},
     .import = import_experts,
     .type = experts_type,
     .shape = experts_shape,
     .lower = lower_experts,
     .weight_use = experts_weight_use},
});
extern constexpr OperatorTable mixture_of_experts_operators = mixture_of_experts_table;

}  // namespace tenon
