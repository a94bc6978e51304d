// Static int8, as QuantizeLinear and DequantizeLinear around the float operators of the main graph.
//
// Every layer reads quantised values. What a convolution gives is quantised too,
// after its activation, and so are the sums and the max pools of such values: a CNN then stays in 8
// bits from end to end. Any other value keeps its floats for the readers that are not layers. So do
// the model's outputs.

#include <cmath>

#include "base/numeric/elements.h"
#include "tools/convert/layers.h"
#include "tools/convert/weight_quantizer.h"

namespace tenon::conversion {
namespace {

using enum ElementType;

constexpr int64_t least_opset = 13;
constexpr float largest_quant = 255;
/// Leaves the sums their room in an int32.
constexpr float largest_bias_quant = 0x1p30F;

class StaticQuantizer {
 public:
  explicit StaticQuantizer(const Job& job)
      : job_(job), draft_(job.draft), graph_(draft_.graph()), readers_(draft_.count_readers()) {}

  void quantize() {
    choose();
    ranges_ = calibrate(job_, measured_);
    for (NodeMessage& node : std::exchange(graph_.nodes, {})) {
      if (const auto layer = layers_.find(node.name); layer != layers_.end()) {
        quantize_layer(node, layer->second);
      }
      const Name output = node.outputs[0];
      if (stored_.contains(output)) {
        node.outputs[0] = draft_.new_value(std::string(output) + "_float32");
      }
      const Name exact = node.outputs[0];
      graph_.nodes.push_back(std::move(node));
      if (stored_.contains(output)) {
        round_trip(exact, stored_.at(output), output);
      }
    }
  }

 private:
  struct Parameters {
    float scale = 1;
    Name scale_name;
    Name zero_name;
  };

  void choose() {
    LayerFinder finder(job_);
    for (const NodeMessage& node : graph_.nodes) {
      if (draft_.is_among(node, {"Relu", "Clip"}) && readers_[node.inputs[0]] == 1) {
        activated_[node.inputs[0]] = node.outputs[0];
      }
    }
    const auto is_stored = [&](Name value) { return stored_.contains(value); };
    for (const NodeMessage& node : graph_.nodes) {
      const std::optional<Layer> layer = finder.layer_of(node);
      // Runtimes do not look for weights behind a Transpose, so that layer is left to be dynamic.
      if (layer && !layer->is_indirect && draft_.constant(layer->weights)->type == float32) {
        layers_[node.name] = *layer;
        measured_.insert(range_source(node.inputs[0]));
        if (draft_.is(node, "Conv")) {
          store(node.outputs[0]);
        }
      } else if (job_.excludes(node) || !std::ranges::all_of(node.inputs, is_stored)) {
        continue;
      } else if (draft_.is(node, "Add")) {
        store(node.outputs[0]);
      } else if (draft_.is(node, "MaxPool") && !outputs_.contains(node.outputs[0])) {
        stored_[node.outputs[0]] = stored_.at(node.inputs[0]);
      }
    }
  }

  void store(Name value) {
    if (const auto found = activated_.find(value); found != activated_.end()) {
      value = found->second;
    }
    if (!outputs_.contains(value)) {
      stored_[value] = value;
      measured_.insert(value);
    }
  }

  Name range_source(Name value) const {
    return stored_.contains(value) ? stored_.at(value) : value;
  }

  const Parameters& parameters_of(Name value) {
    Parameters& parameters = parameters_[value];
    if (!parameters.scale_name.empty()) {
      return parameters;
    }
    const auto [low, high] = finite_range(ranges_, value);
    const float scale = high - low > 1e-20F ? (high - low) / largest_quant : 1;
    const std::string stem(value);
    const auto add_scalar = [&](const std::string& name, ElementType type, double number) {
      return draft_.add_weight(name, Weight::of(make_tensor<double>(type, {}, {number})));
    };
    parameters = {scale, add_scalar(stem + "_scale", float32, scale),
                  add_scalar(stem + "_zero_point", uint8, std::round(-low / scale))};
    return parameters;
  }

  void round_trip(Name exact, Name source, Name rounded) {
    const auto& [scale, scale_name, zero_name] = parameters_of(source);
    const Name quants =
        draft_.append(graph_.nodes, "QuantizeLinear", {exact, scale_name, zero_name},
                      std::string(exact) + "_uint8");
    graph_.nodes.push_back(
        draft_.make_node("DequantizeLinear", {quants, scale_name, zero_name}, {rounded}));
  }

  Name dequantize(const std::string& stem, const Quants& quants, int64_t axis) {
    const Shape& channels = quants.scales.shape;
    const Tensor zeros = make_tensor(quants.quants.type, channels, Integers(channels[0]));
    const Names inputs = {draft_.add_weight(stem, quants.quants),
                          draft_.add_weight(stem + "_scale", quants.scales),
                          draft_.add_weight(stem + "_zero_point", Weight::of(zeros))};
    return draft_.append(graph_.nodes, "DequantizeLinear", inputs, stem + "_dequantized",
                         {{"axis", axis}});
  }

  void quantize_layer(NodeMessage& node, const Layer& layer) {
    ++job_.result.nodes_converted;
    const Name input = node.inputs[0];
    const float input_scale = parameters_of(range_source(input)).scale;
    if (!stored_.contains(input)) {
      Name& rounded = rounded_[input];
      if (rounded.empty()) {
        rounded = draft_.new_value(std::string(input) + "_rounded");
        round_trip(input, input, rounded);
      }
      node.inputs[0] = rounded;
    }

    const Weight& weights = *draft_.constant(layer.weights);
    const Shape channels = {weights.shape[layer.channel_axis]};
    const Weight* bias = draft_.constant(layer.bias);
    const bool has_bias = bias != nullptr && bias->shape == channels;
    std::vector<double> biases =
        has_bias ? elements_of<double>(bias->load()) : std::vector<double>();
    // A filter of tiny weights gets a coarser scale, lest its bias pass int32.
    std::vector<float> least_scales;
    least_scales.reserve(biases.size());
    for (const double value : biases) {
      least_scales.push_back(
          static_cast<float>(std::abs(value) / input_scale / largest_bias_quant));
    }
    Quants quants = to_int8(layer.weights, weights, layer.channel_axis, least_scales);
    if (has_bias) {
      // The bias needs the scales now. The quantised values are computed again when they are
      // written.
      const Tensor scales =
          to_int8(layer.weights, weights, layer.channel_axis, least_scales).scales.load();
      std::vector<double> sum_scales = elements_of<double>(scales);
      for (size_t channel = 0; channel < biases.size(); ++channel) {
        sum_scales[channel] = std::max(sum_scales[channel] * input_scale, 1e-37);
        biases[channel] = std::round(biases[channel] / sum_scales[channel]);
      }
      node.inputs[2] = dequantize(std::string(layer.bias) + "_int32",
                                  {Weight::of(make_tensor(int32, channels, biases)),
                                   Weight::of(make_tensor(float32, channels, sum_scales))},
                                  0);
    }
    node.inputs[1] = dequantize(std::string(layer.weights) + "_int8", quants, layer.channel_axis);
  }

  const Job& job_;
  Draft& draft_;
  GraphMessage& graph_;
  NameSet outputs_ = outputs_of(graph_);
  std::unordered_map<Name, int64_t> readers_;
  /// By the names of their nodes.
  std::unordered_map<Name, Layer> layers_;
  /// For a value that only an activation reads, the result of that.
  std::unordered_map<Name, Name> activated_;
  /// The values that all their readers get as quantised values, each with the value whose range it
  /// takes.
  std::unordered_map<Name, Name> stored_;
  /// For the other inputs of layers, their rounded forms.
  std::unordered_map<Name, Name> rounded_;
  NameSet measured_;
  std::unordered_map<Name, Range> ranges_;
  std::unordered_map<Name, Parameters> parameters_;
};

}  // namespace

void quantize_statically(const Job& job) {
  require_opset(job.draft, least_opset);
  StaticQuantizer(job).quantize();
  job.draft.sweep();
}

}  // namespace tenon::conversion
