// float8, as QuantizeLinear and DequantizeLinear in front of the matmuls of the main graph. Each
// keeps its type, and so does all that lies between them.

#include <algorithm>

#include "base/numeric/elements.h"
#include "tools/convert/layers.h"
#include "tools/convert/weight_quantizer.h"

namespace tenon::conversion {
namespace {

constexpr int64_t least_float8_opset = 19;

class Float8Quantizer {
 public:
  explicit Float8Quantizer(const Job& job)
      : job_(job), draft_(job.draft), nodes_(draft_.graph().nodes) {}

  void quantize() {
    LayerFinder finder(job_);
    std::unordered_map<Name, Layer> layers;
    NameSet measured;
    for (const NodeMessage& node : nodes_) {
      const std::optional<Layer> layer = finder.layer_of(node);
      if (layer && !layer->is_indirect && !draft_.is(node, "Conv")) {
        layers[node.name] = *layer;
        measured.insert(node.inputs[0]);
      }
    }
    ranges_ = calibrate(job_, measured);
    for (NodeMessage& node : std::exchange(nodes_, {})) {
      if (const auto found = layers.find(node.name); found != layers.end()) {
        const Layer& layer = found->second;
        node.inputs[0] = rounded(node.inputs[0], draft_.constant(layer.weights)->type);
        node.inputs[1] = dequantized(layer);
        ++job_.result.nodes_converted;
      }
      nodes_.push_back(std::move(node));
    }
  }

 private:
  Name add_zeros(const std::string& stem, const Shape& shape) {
    const std::vector<double> zeros(element_count(shape));
    return draft_.add_weight(stem + "_zero_point",
                             Weight::of(make_tensor(ElementType::float8e4m3fn, shape, zeros)));
  }

  Name rounded(Name value, ElementType type) {
    Name& result = rounded_[value];
    if (!result.empty()) {
      return result;
    }
    const auto [low, high] = finite_range(ranges_, value);
    // A float loses nothing by leaving room for values twice as large as any seen.
    const double number = float8_scale(2.0 * std::max(-low, high));
    const std::string stem(value);
    const Name scale =
        draft_.add_weight(stem + "_scale", Weight::of(make_tensor<double>(type, {}, {number})));
    const Name zero = add_zeros(stem, {});
    const Name codes =
        draft_.append(nodes_, "QuantizeLinear", {value, scale, zero}, stem + "_float8");
    return result =
               draft_.append(nodes_, "DequantizeLinear", {codes, scale, zero}, stem + "_rounded");
  }

  Name dequantized(const Layer& layer) {
    Name& result = dequantized_[{layer.weights, layer.channel_axis}];
    if (!result.empty()) {
      return result;
    }
    const Quants quants =
        to_float8(layer.weights, *draft_.constant(layer.weights), layer.channel_axis);
    const std::string stem = std::string(layer.weights) + "_float8";
    const Names inputs = {draft_.add_weight(stem, quants.quants),
                          draft_.add_weight(stem + "_scale", quants.scales),
                          add_zeros(stem, quants.scales.shape)};
    return result = draft_.append(nodes_, "DequantizeLinear", inputs, stem + "_dequantized",
                                  {{"axis", layer.channel_axis}});
  }

  const Job& job_;
  Draft& draft_;
  Nodes& nodes_;
  std::unordered_map<Name, Range> ranges_;
  std::unordered_map<Name, Name> rounded_;
  std::map<std::pair<Name, int64_t>, Name> dequantized_;
};

}  // namespace

void quantize_to_float8(const Job& job) {
  require_opset(job.draft, least_float8_opset);
  Float8Quantizer(job).quantize();
  job.draft.sweep();
}

}  // namespace tenon::conversion
