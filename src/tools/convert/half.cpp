// Gives the chosen nodes their half type, with a Cast wherever the two types meet. What crosses
// into or out of a subgraph as its input or output stays float32.

#include "base/numeric/elements.h"
#include "base/numeric/round_to_half.h"
#include "onnx/encoding.h"
#include "onnx/wire.h"
#include "tools/convert/half_choice.h"

namespace tenon::conversion {
namespace {

using enum ElementType;

/// The first in which Cast takes bfloat16.
constexpr int64_t least_opset_for_bfloat16 = 13;

Weight rounded(const Weight& weight, ElementType type, int threads) {
  const auto stream = [weight, type, threads](Weight::Sink sink) {
    weight.stream([&](const Tensor& piece) { sink(round_to_half(piece, type, threads)); });
  };
  return {type, weight.shape, stream};
}

class Narrower {
 public:
  Narrower(const Job& job, ElementType type)
      : job_(job),
        draft_(job.draft),
        type_(type),
        analysis_(analyze(draft_)),
        choice_(choose_half(job, analysis_, type)) {}

  void narrow() {
    GraphMessage& graph = draft_.graph();
    std::vector<std::pair<Name, Name>> narrowed_outputs;
    if (job_.options.converts_io) {
      retype_inputs();
      narrowed_outputs = retype_outputs();
    }
    Place place = narrow_graph(graph);
    for (const auto& [output, value] : narrowed_outputs) {
      const Name half = as_half(place, value);
      graph.nodes.push_back(draft_.make_node("Identity", {half}, {output}));
    }
  }

 private:
  /// The graph that is being rebuilt, and the casts that it has so far.
  struct Place {
    Nodes& nodes;
    std::unordered_map<Name, Name> narrowed{};
    std::unordered_map<Name, Name> saturated{};
    std::unordered_map<Name, Name> widened{};
  };

  std::string with_type(Name value, ElementType type) const {
    return fmt::format("{}_{}", value, name_of(type));
  }

  Name cast(Place& place, Name value, ElementType type) {
    return draft_.append(place.nodes, "Cast", {value}, with_type(value, type),
                         {{"to", static_cast<int64_t>(type)}});
  }

  void retype(onnx::ValueInfoMessage& info) {
    using namespace onnx::value_field;
    onnx::Encoding tensor(onnx::find_bytes(info.type, tensor_type), {elem_type});
    tensor.add_number(elem_type, static_cast<int64_t>(type_));
    onnx::Encoding whole(info.type, {tensor_type});
    whole.add_message(tensor_type, std::move(tensor));
    info.type = draft_.document.keep(whole.text());
    draft_.document.retyped.insert(info.name);
  }

  void retype_inputs() {
    for (onnx::ValueInfoMessage& input : draft_.graph().inputs) {
      if (analysis_.is_float32(input.name) && !draft_.document.weights.contains(input.name)) {
        retype(input);
        halves_[input.name] = input.name;
      }
    }
  }

  /// Returns each output with the value that has its float32 form from now on.
  std::vector<std::pair<Name, Name>> retype_outputs() {
    std::vector<std::pair<Name, Name>> renamed;
    for (onnx::ValueInfoMessage& output : draft_.graph().outputs) {
      const Name name = output.name;
      if (!analysis_.is_float32(name) || draft_.inputs.contains(name) != halves_.contains(name)) {
        continue;
      }
      const bool is_done = draft_.document.retyped.contains(name);
      retype(output);
      if (!is_done) {
        const Name value = draft_.new_value(std::string(name) + "_result");
        draft_.rename(name, value);
        analysis_.facts[value] = analysis_.facts.at(name);
        renamed.emplace_back(name, value);
      }
    }
    return renamed;
  }

  Place narrow_graph(GraphMessage& graph) {
    Place place{graph.nodes};
    const NameSet outputs = outputs_of(graph);
    for (NodeMessage& node : std::exchange(graph.nodes, {})) {
      for (const AttributeMessage& attribute : node.attributes) {
        if (attribute.graph) {
          Place inner = narrow_graph(*attribute.graph);
          for (onnx::ValueInfoMessage& output : attribute.graph->outputs) {
            output.name = as_float32(inner, output.name);
          }
        }
      }
      if (draft_.is(node, "Transpose") && draft_.constant(node.inputs[0]) != nullptr) {
        transposed_weights_[node.outputs[0]] = node;
      }
      const bool is_chosen = choice_.nodes.contains(node.name);
      if (is_chosen && type_ == float16) {
        narrow_node(place, outputs, std::move(node));
        continue;
      }
      if (is_chosen) {
        narrow_weights(place, node);
      }
      for (Name& input : node.inputs) {
        input = draft_.is_among(node, {"Shape", "Size"}) ? input : as_float32(place, input);
      }
      place.nodes.push_back(std::move(node));
    }
    return place;
  }

  void narrow_node(Place& place, const NameSet& graph_outputs, NodeMessage node) {
    ++job_.result.nodes_converted;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      Name& input = node.inputs[index];
      if (draft_.traits_of(node).float32_inputs.contains(index)) {
        input = as_float32(place, input);
      } else if (analysis_.is_float32(input)) {
        input = choice_.masks.contains({node.name, index}) ? as_mask(place, input)
                                                           : as_half(place, input);
      }
    }
    Nodes casts;
    for (Name& output : node.outputs) {
      const Name name = output;
      if (analysis_.is_float32(name) && graph_outputs.contains(name)) {
        output = draft_.new_value(with_type(name, type_));
        casts.push_back(
            draft_.make_node("Cast", {output}, {name}, {{"to", static_cast<int64_t>(float32)}}));
      }
      if (analysis_.is_float32(name)) {
        halves_[name] = output;
      }
      draft_.document.retyped.insert(output);
    }
    place.nodes.push_back(std::move(node));
    place.nodes.insert(place.nodes.end(), casts.begin(), casts.end());
  }

  /// The node stays float32, and reads its large constants from the half type.
  void narrow_weights(Place& place, NodeMessage& node) {
    const Names inputs = node.inputs;
    for (Name& input : node.inputs) {
      const Weight* weight = draft_.constant(input);
      const bool is_matrix =
          transposed_weights_.contains(input) ||
          (weight != nullptr && weight->shape.size() > 1 && weight->size() > max_tracked_elements);
      if (is_matrix && analysis_.is_float32(input)) {
        Name& widened = place.widened[input];
        widened = widened.empty() ? cast(place, as_half(place, input), float32) : widened;
        input = widened;
      }
    }
    job_.result.nodes_converted += node.inputs != inputs ? 1 : 0;
  }

  Name as_float32(Place& place, Name value) {
    const auto half = halves_.find(value);
    if (half == halves_.end() || half->second != value) {
      return value;
    }
    Name& widened = place.widened[value];
    widened = widened.empty() ? cast(place, value, float32) : widened;
    return widened;
  }

  Name as_half(Place& place, Name value) {
    if (const auto half = halves_.find(value); half != halves_.end()) {
      return half->second;
    }
    if (const Weight* weight = draft_.constant(value)) {
      return halves_[value] =
                 draft_.add_weight(with_type(value, type_), rounded(*weight, type_, job_.threads));
    }
    Name& narrowed = place.narrowed[value];
    if (!narrowed.empty()) {
      return narrowed;
    }
    // A table that also serves, transposed, as the last layer is stored only once.
    if (const auto found = transposed_weights_.find(value); found != transposed_weights_.end()) {
      return narrowed = draft_.append(
                 place.nodes, "Transpose", {as_half(place, found->second.inputs[0])},
                 with_type(value, type_), draft_.document.attributes_of(found->second));
    }
    return narrowed = cast(place, value, type_);
  }

  /// What is finite stays so, even once a score is added. An infinity stays one.
  Name as_mask(Place& place, Name value) {
    if (halves_.contains(value) || draft_.constant(value) != nullptr) {
      return as_half(place, value);
    }
    Name& saturated = place.saturated[value];
    if (saturated.empty()) {
      const std::string stem(value);
      const auto bound = [&](Name operator_name, Name operand, double limit) {
        const Name constant =
            draft_.add_weight("mask_limit", Weight::of(make_tensor<double>(float32, {}, {limit})));
        return draft_.append(place.nodes, operator_name, {operand, constant}, stem + "_bounded");
      };
      const double limit = largest_half(type_) / 2;
      const Name held = bound("Min", bound("Max", value, -limit), limit);
      const Name is_infinite = draft_.append(place.nodes, "IsInf", {value}, stem + "_is_infinite");
      saturated = cast(
          place, draft_.append(place.nodes, "Where", {is_infinite, value, held}, stem + "_held"),
          type_);
    }
    return saturated;
  }

  const Job& job_;
  Draft& draft_;
  ElementType type_;
  Analysis analysis_;
  HalfChoice choice_;
  /// For a value that is made in the half type, that form. It has the same name unless the float32
  /// one is needed under that.
  std::unordered_map<Name, Name> halves_;
  std::unordered_map<Name, NodeMessage> transposed_weights_;
};

}  // namespace

void convert_to_half(const Job& job) {
  const ElementType type = job.options.precision == Precision::float16 ? float16 : bfloat16;
  constexpr int64_t least_opset_for_float16 = 7;
  require_opset(job.draft, type == float16 ? least_opset_for_float16 : least_opset_for_bfloat16);
  Narrower(job, type).narrow();
  job.draft.sweep();
}

}  // namespace tenon::conversion
