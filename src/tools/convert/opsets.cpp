// Raises a model from opset 7 or later to 13, the first with bfloat16 and a scale for each filter,
// and on to 19, the first with float8.

#include <array>

#include "base/error.h"
#include "base/numeric/elements.h"
#include "onnx/node_order.h"
#include "tools/convert/analysis.h"
#include "tools/convert/steps.h"

namespace tenon::conversion {
namespace {

constexpr int64_t oldest_opset = 7;
/// An opset, and the first version of the format that has it.
struct Target {
  int64_t opset;
  int64_t ir_version;
};
constexpr Target first_target{13, 7};
constexpr Target second_target{19, 9};

/// An attribute that has become an input.
struct Move {
  Name operator_name;
  Name attribute;
  size_t input;
};

constexpr auto moves = std::to_array<Move>({
    {"Clip", "min", 1},
    {"Clip", "max", 2},
    {"Pad", "pads", 1},
    {"Pad", "value", 2},
    {"ReduceSum", "axes", 1},
    {"Slice", "starts", 1},
    {"Slice", "ends", 2},
    {"Slice", "axes", 3},
    {"Split", "split", 1},
    {"Squeeze", "axes", 1},
    {"TopK", "k", 1},
    {"Unsqueeze", "axes", 1},
    {"Upsample", "scales", 1},
});

[[noreturn]] void give_up(int64_t opset, int64_t target_opset, const std::string& obstacle) {
  fail(ErrorCode::not_implemented,
       "this conversion needs a newer opset than its {}, and Tenon cannot raise {}. Export the "
       "model again with opset {} or later.",
       opset, obstacle, target_opset);
}

class Raiser {
 public:
  Raiser(Draft& draft, int64_t target)
      : draft_(draft), analysis_(analyze(draft)), opset_(draft.opset()), target_(target) {}

  void raise(GraphMessage& graph) {
    for (NodeMessage& node : std::exchange(graph.nodes, {})) {
      if (node.domain == onnx::default_domain) {
        if (opset_ < first_target.opset) {
          raise_node(node, graph.nodes);
        }
        if (target_ > first_target.opset) {
          raise_further(node);
        }
      }
      graph.nodes.push_back(std::move(node));
    }
  }

 private:
  void require(bool holds, const NodeMessage& node) const {
    if (!holds) {
      give_up(opset_, target_, onnx::origin_of(node).description());
    }
  }

  static void erase_attribute(NodeMessage& node, Name name) {
    std::erase_if(node.attributes, [&](const AttributeMessage& own) { return own.name == name; });
  }

  void set_attribute(NodeMessage& node, Name name, const Attribute& value) {
    erase_attribute(node, name);
    node.attributes.push_back(draft_.document.make_attribute(name, value));
  }

  void move_to_input(NodeMessage& node, Name name, const Attribute& value, size_t input) {
    node.inputs.resize(std::max(node.inputs.size(), input + 1));
    node.inputs[input] = draft_.add_weight(fmt::format("{}_{}", node.name, name),
                                           Weight::of(as_tensor(node, value)));
    erase_attribute(node, name);
  }

  void raise_further(NodeMessage& node) {
    const Attributes attributes = draft_.document.attributes_of(node);
    if (node.operator_name.starts_with("Reduce") && attributes.has("axes")) {
      move_to_input(node, "axes", attributes.required<Integers>("axes"), 1);
    } else if (draft_.is(node, "Split") && opset_ < 18 && input_of(node, 1).empty()) {
      set_attribute(node, "num_outputs", int64_t{std::ssize(node.outputs)});
    } else if (draft_.is(node, "RoiAlign") && opset_ < 16) {
      set_attribute(node, "coordinate_transformation_mode", std::string("output_half_pixel"));
    }
    require(!draft_.is(node, "BatchNormalization") || opset_ >= 14 || node.outputs.size() == 1,
            node);
  }

  void raise_node(NodeMessage& node, Nodes& before) {
    const Attributes attributes = draft_.document.attributes_of(node);
    for (const auto& [name, value] : attributes.entries()) {
      for (const Move& move : moves) {
        if (move.operator_name == node.operator_name && move.attribute == name) {
          move_to_input(node, name, value, move.input);
        }
      }
    }
    require((!draft_.is(node, "Scan") || opset_ >= 9) && attributes.flag("spatial", true), node);
    erase_attribute(node, "spatial");
    if (draft_.is(node, "Dropout")) {
      erase_attribute(node, "ratio");
    } else if (draft_.is(node, "Scatter")) {
      node.operator_name = "ScatterElements";
    } else if (draft_.is_among(node, {"Upsample", "Resize"})) {
      raise_resize(node, attributes);
    } else if (draft_.is_among(node, {"Softmax", "LogSoftmax", "Hardmax"})) {
      raise_softmax(node, attributes.integer("axis", 1), before);
    }
  }

  Tensor as_tensor(const NodeMessage& node, const Attribute& value) const {
    if (const auto* real = std::get_if<float>(&value)) {
      const Fact* operand = analysis_.fact(node.inputs[0]);
      require(operand != nullptr, node);
      return make_tensor<double>(operand->type, {}, {*real});
    }
    if (const auto* reals = std::get_if<std::vector<float>>(&value)) {
      return Tensor::from({std::ssize(*reals)}, *reals);
    }
    const auto* list = std::get_if<Integers>(&value);
    require(list != nullptr || std::holds_alternative<int64_t>(value), node);
    const Integers integers = list != nullptr ? *list : Integers{std::get<int64_t>(value)};
    return Tensor::from({std::ssize(integers)}, integers);
  }

  void raise_resize(NodeMessage& node, const Attributes& attributes) {
    if (opset_ >= 11) {
      require(attributes.text("coordinate_transformation_mode", "") != "tf_half_pixel_for_nn",
              node);
      for (size_t index = 1; index < node.inputs.size(); ++index) {
        const Weight* weight = draft_.constant(node.inputs[index]);
        node.inputs[index] = weight != nullptr && weight->size() == 0 ? "" : node.inputs[index];
      }
      return;
    }
    // Runtimes round the other way where the old Resize shrinks an axis.
    if (draft_.is(node, "Resize") && attributes.text("mode", "nearest") == "nearest") {
      const Weight* scales = draft_.constant(input_of(node, 1));
      require(scales != nullptr && std::ranges::all_of(elements_of<double>(scales->load()),
                                                       [](double scale) { return scale >= 1; }),
              node);
    }
    node.operator_name = "Resize";
    node.inputs.insert(node.inputs.begin() + 1, "");
    set_attribute(node, "coordinate_transformation_mode", std::string("asymmetric"));
    set_attribute(node, "nearest_mode", std::string("floor"));
  }

  /// The old ones work on all the axes from `axis` on.
  void raise_softmax(NodeMessage& node, int64_t axis, Nodes& before) {
    set_attribute(node, "axis", int64_t{-1});
    const Name input = node.inputs[0];
    const Fact* fact = analysis_.fact(input);
    if (axis == -1 || (fact != nullptr && fact->shape && axis == fact->rank() - 1)) {
      return;
    }
    const std::string stem(node.outputs[0]);
    const Name shape = draft_.append(before, "Shape", {input}, stem + "_shape");
    node.inputs = {draft_.append(before, "Flatten", {input}, stem + "_rows", {{"axis", axis}})};
    const Name output = std::exchange(node.outputs[0], draft_.new_value(stem + "_flat"));
    before.push_back(node);
    node = draft_.make_node("Reshape", {node.outputs[0], shape}, {output});
  }

  Draft& draft_;
  Analysis analysis_;
  int64_t opset_;
  int64_t target_;
};

}  // namespace

void require_opset(Draft& draft, int64_t needed) {
  const int64_t opset = draft.opset();
  if (opset == 0 || opset >= needed) {
    return;
  }
  const Target target = needed > first_target.opset ? second_target : first_target;
  if (opset < oldest_opset || !draft.document.model.functions.empty()) {
    give_up(opset, target.opset, opset < oldest_opset ? "so old a model" : "its functions");
  }
  Raiser raiser(draft, target.opset);
  for_each_graph(draft.graph(), [&](GraphMessage& graph) { raiser.raise(graph); });
  onnx::ModelMessage& model = draft.document.model;
  model.opsets[std::string(onnx::default_domain)] = target.opset;
  model.ir_version = std::max(model.ir_version, target.ir_version);
  draft.sweep();
}

}  // namespace tenon::conversion
