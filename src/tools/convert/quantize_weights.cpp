// The forms of quantisation that need no calibration. With int8, each run quantises a matmul's
// activations. With int4, a matmul becomes a MatMulNBits. With both, a table of embeddings becomes
// int8, with a scale for each row.

#include "base/error.h"
#include "tools/convert/layers.h"
#include "tools/convert/weight_quantizer.h"

namespace tenon::conversion {
namespace {

using enum ElementType;

/// Narrower tables hold angles or biases more often than embeddings.
constexpr int64_t least_table_width = 256;
constexpr int64_t least_opset_for_int8 = 11;
constexpr int64_t least_opset_for_int4 = 7;

class Quantizer {
 public:
  explicit Quantizer(const Job& job) : job_(job), draft_(job.draft), finder_(job) {}

  void quantize(GraphMessage& graph) {
    activations_.clear();
    for (NodeMessage& node : std::exchange(graph.nodes, {})) {
      const Name result = append_quantized(node, graph.nodes);
      if (result.empty()) {
        graph.nodes.push_back(std::move(node));
        continue;
      }
      graph.nodes.back().outputs = node.outputs;
      ++job_.result.nodes_converted;
    }
  }

  int64_t float_convolutions = 0;

 private:
  struct CodeNames {
    Name quants;
    Name scales;
  };

  /// Returns the result of the last node that it appends, or "" if the node is to stay.
  Name append_quantized(const NodeMessage& node, Nodes& nodes) {
    if (is_table_lookup(node)) {
      return look_up_quants(node, nodes);
    }
    const std::optional<Layer> layer = finder_.layer_of(node);
    if (!layer) {
      return "";
    }
    if (draft_.is(node, "Conv")) {
      ++float_convolutions;
      return "";
    }
    const bool is_int4 = job_.options.quantize == CodeType::int4;
    if (!is_int4 && draft_.constant(layer->weights)->type != float32) {
      return "";
    }
    const Name product =
        is_int4 ? multiply_blocks(node, *layer, nodes) : multiply_quants(node, *layer, nodes);
    return layer->bias.empty() ? product
                               : add(nodes, node, "Add", {product, layer->bias}, "biased");
  }

  Name add(Nodes& nodes, const NodeMessage& source, Name operator_name, Names inputs, Name role,
           const Attributes& attributes = {}) {
    return draft_.append(nodes, operator_name, std::move(inputs),
                         fmt::format("{}_{}", source.outputs[0], role), attributes);
  }

  /// Nodes that share weights share their quantised values.
  CodeNames quants_of(Name name, int64_t channel_axis, CodeType type) {
    CodeNames& names = quants_[{name, channel_axis, type}];
    if (names.quants.empty()) {
      const Weight& weights = *draft_.constant(name);
      const bool is_int8 = type == CodeType::int8;
      const Quants quants =
          is_int8 ? to_int8(name, weights, channel_axis)
                  : to_int4(name, weights, 1 - channel_axis, job_.options.block_size, job_.threads);
      const std::string stem = fmt::format("{}_{}", name, is_int8 ? "int8" : "int4");
      names = {draft_.add_weight(stem, quants.quants),
               draft_.add_weight(stem + "_scale", quants.scales)};
    }
    return names;
  }

  Name multiply_quants(const NodeMessage& node, const Layer& layer, Nodes& nodes) {
    Names& input = activations_[node.inputs[0]];
    if (input.empty()) {
      for (const Name role : {"uint8", "scale", "zero_point"}) {
        input.push_back(draft_.new_value(fmt::format("{}_{}", node.inputs[0], role)));
      }
      nodes.push_back(draft_.make_node("DynamicQuantizeLinear", {node.inputs[0]}, input));
    }
    auto [quants, scales] = quants_of(layer.weights, layer.channel_axis, CodeType::int8);
    if (layer.channel_axis == 0) {
      quants = add(nodes, node, "Transpose", {quants}, "weights");
    }
    const Name sums = add(nodes, node, "MatMulInteger", {input[0], quants, input[2]}, "sums");
    nodes.back().name = node.name;
    const Name reals =
        add(nodes, node, "Cast", {sums}, "reals", {{"to", static_cast<int64_t>(float32)}});
    const Name factors = add(nodes, node, "Mul", {input[1], scales}, "factors");
    return add(nodes, node, "Mul", {reals, factors}, "scaled");
  }

  Name multiply_blocks(const NodeMessage& node, const Layer& layer, Nodes& nodes) {
    // It lets a CPU round the activations to 8 bits, which costs little beside 4-bit weights.
    constexpr int64_t accuracy_level = 4;
    const Shape& shape = draft_.constant(layer.weights)->shape;
    const auto [quants, scales] = quants_of(layer.weights, layer.channel_axis, CodeType::int4);
    const Name product =
        add(nodes, node, "MatMulNBits", {node.inputs[0], quants, scales}, "product",
            {{"K", shape[1 - layer.channel_axis]},
             {"N", shape[layer.channel_axis]},
             {"bits", int64_t{4}},
             {"block_size", job_.options.block_size},
             {"accuracy_level", accuracy_level}});
    nodes.back().name = node.name;
    nodes.back().domain = "com.microsoft";
    draft_.document.model.opsets.emplace("com.microsoft", 1);
    return product;
  }

  bool is_table_lookup(const NodeMessage& node) const {
    const Weight* table = draft_.is(node, "Gather") ? draft_.constant(input_of(node, 0)) : nullptr;
    return table != nullptr && (table->type == float32 || table->type == float16) &&
           table->shape.size() == 2 && table->shape[1] >= least_table_width &&
           draft_.document.attributes_of(node).integer("axis", 0) == 0 && !job_.excludes(node);
  }

  Name look_up_quants(const NodeMessage& node, Nodes& nodes) {
    const ElementType type = draft_.constant(node.inputs[0])->type;
    const auto [quants, scales] = quants_of(node.inputs[0], 0, CodeType::int8);
    const Name rows = add(nodes, node, "Gather", {quants, node.inputs[1]}, "codes");
    nodes.back().name = node.name;
    const Name shape =
        draft_.add_weight("column_shape", Weight::of(Tensor::from<int64_t>({2}, {-1, 1})));
    const Name column = add(nodes, node, "Reshape", {scales, shape}, "all_scales");
    const Name factors = add(nodes, node, "Gather", {column, node.inputs[1]}, "scales");
    const Name reals =
        add(nodes, node, "Cast", {rows}, "reals", {{"to", static_cast<int64_t>(float32)}});
    const Name scaled = add(nodes, node, "Mul", {reals, factors}, "scaled");
    return type == float32
               ? scaled
               : add(nodes, node, "Cast", {scaled}, "half", {{"to", static_cast<int64_t>(type)}});
  }

  const Job& job_;
  Draft& draft_;
  LayerFinder finder_;
  std::map<std::tuple<Name, int64_t, CodeType>, CodeNames> quants_;
  /// The quantised values, the scale and the zero point of each value that this graph has
  /// quantised.
  std::unordered_map<Name, Names> activations_;
};

}  // namespace

void quantize_weights(const Job& job) {
  const bool is_int8 = job.options.quantize == CodeType::int8;
  require_opset(job.draft, is_int8 ? least_opset_for_int8 : least_opset_for_int4);
  Quantizer quantizer(job);
  for_each_graph(job.draft.graph(), [&](GraphMessage& graph) { quantizer.quantize(graph); });
  job.draft.sweep();
  if (quantizer.float_convolutions > 0) {
    job.result.warnings.push_back(
        fmt::format("{} convolutions keep their floats: only int8 with calibration inputs "
                    "quantises them, and only outside subgraphs",
                    quantizer.float_convolutions));
  }
}

}  // namespace tenon::conversion
