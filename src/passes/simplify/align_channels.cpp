// Gives convolutions channels that fill whole vectors of 16 bytes, which the quick kernels of a GPU
// need. A convolution gets further filters, and its result keeps them through the steps that work
// channel by channel, until the next convolution gives them weights of 0. Any other reader gets a
// Slice.
//
// Each further channel repeats the last real one, so it is finite wherever that is.

#include <ranges>
#include <unordered_map>

#include "ops/framework/inference.h"
#include "passes/fuse/gemm_nodes.h"
#include "passes/rules.h"

namespace tenon {
namespace {

constexpr int64_t vector_bytes = 16;
/// With fewer channels than this, a convolution is about as quick in a kernel for any number. It is
/// then aligned only where that needs no copy.
constexpr int64_t many_channels = 192;

/// The size along an axis, or 0 unless that is a constant.
int64_t size_along(const Value* value, int64_t axis) {
  const bool has_axis = axis >= 0 && axis < value->fact.rank();
  return has_axis && value->fact.shape.value()[axis].is_constant()
             ? value->fact.shape.value()[axis].value()
             : 0;
}

/// A Pad joins the launch that works out the parts of a Concat.
bool pads_for_free(const Value* value) {
  const Node* concat = made_by(value, "Concat");
  return concat != nullptr && std::ranges::any_of(concat->inputs, [](const Value* part) {
           return part->producer != nullptr && part->producer->op->formula != nullptr;
         });
}

class Aligner {
 public:
  explicit Aligner(Graph& graph) : graph_(graph) {}

  void run() {
    count_convolving_readers();
    for (auto node = graph_.nodes().begin(); node != graph_.nodes().end(); ++node) {
      if (node->dead || node->outputs.size() != 1 || size_along(node->output(), 1) == 0) {
        continue;
      }
      Graph::follow_replacements(node->inputs);
      Builder builder(graph_, node, node->origin);
      Value* result = is_operator(*node, "Conv") ? widen_convolution(builder, *node)
                                                 : carry_through(builder, *node);
      if (result == nullptr) {
        continue;
      }
      const int64_t channels = size_along(node->output(), 1);
      if (Value* wide = result; size_along(wide, 1) != channels) {
        result = builder.slice(wide, 1, 0, channels);
        wide_forms_[result] = wide;
      }
      graph_.replace(node->output(), result);
    }
  }

 private:
  void count_convolving_readers() {
    for (const Node& node : std::views::reverse(graph_.nodes())) {
      const bool convolves = is_operator(node, "Conv");
      const bool absorbs = convolves && node.attributes.integer("group", 1) == 1;
      const bool is_depthwise = convolves && size_along(node.inputs[1], 1) == 1;
      const bool carries = node.outputs.size() == 1 && is_only_convolved(node.output()) &&
                           (is_depthwise || node.op->formula != nullptr || pools_channels(node));
      for (size_t index = 0; index < node.inputs.size(); ++index) {
        convolving_readers_[node.inputs[index]] += (absorbs && index == 0) || carries ? 1 : 0;
      }
    }
  }

  /// Whatever is made of it channel by channel ends in convolutions.
  bool is_only_convolved(const Value* value) const {
    const auto found = convolving_readers_.find(value);
    return found != convolving_readers_.end() && std::cmp_equal(found->second, value->uses);
  }

  Value* wide_form(const Value* value) const {
    const auto found = wide_forms_.find(value);
    return found == wide_forms_.end() ? nullptr : found->second;
  }

  static Value* pad(Builder& builder, Value* value, int64_t axis, int64_t size, const char* mode) {
    if (value == nullptr || size_along(value, axis) == size) {
      return value;
    }
    Value* pads = builder.integers({0, size - size_along(value, axis)});
    return builder.add("Pad", {value, pads, nullptr, builder.integers({axis})},
                       {{"mode", std::string(mode)}});
  }

  Value* widened(Builder& builder, Value* image, int64_t channels, const char* mode) const {
    Value* wide = wide_form(image);
    return wide != nullptr && size_along(wide, 1) == channels
               ? wide
               : pad(builder, image, 1, channels, mode);
  }

  Value* widen_convolution(Builder& builder, const Node& node) const {
    std::vector<Value*> inputs = all_inputs(node);
    const ElementType type = node.output()->fact.type;
    const int64_t channels = size_along(inputs[0], 1);
    const int64_t filters = size_along(node.output(), 1);
    const int64_t groups = node.attributes.integer("group", 1);
    Value*& bias = inputs[Epilogue::bias];
    Value*& residual = inputs[Epilogue::residual];
    if ((!is_half(type) && type != ElementType::float32) || channels == 0 ||
        !inputs[1]->is_constant() || (bias != nullptr && !bias->is_constant()) ||
        size_along(inputs[1], 0) != filters ||
        (residual != nullptr &&
         (residual->fact.rank() != inputs[1]->fact.rank() || size_along(residual, 1) != filters))) {
      return nullptr;
    }
    const auto aligned = [&](int64_t count) {
      return round_up(count, vector_bytes / width_of(type));
    };
    const Value* wide = wide_form(inputs[0]);
    int64_t all_channels = wide != nullptr ? size_along(wide, 1) : channels;
    int64_t all_filters = filters;
    Attributes attributes = node.attributes;
    if (groups == 1) {
      if (wide == nullptr && (channels >= many_channels || pads_for_free(inputs[0]))) {
        all_channels = aligned(channels);
      }
      if (channels >= many_channels || (residual == nullptr && is_only_convolved(node.output()))) {
        all_filters = aligned(filters);
      }
    } else if (groups == channels && groups == filters) {
      all_filters = all_channels;
      attributes.set("group", all_channels);
    } else {
      return nullptr;
    }
    if (all_channels == channels && all_filters == filters) {
      return nullptr;
    }
    inputs[0] = widened(builder, inputs[0], all_channels, "constant");
    inputs[1] = pad(builder, inputs[1], 0, all_filters, "edge");
    if (groups == 1) {
      inputs[1] = pad(builder, inputs[1], 1, all_channels, "constant");
    }
    bias = pad(builder, bias, 0, all_filters, "edge");
    residual = widened(builder, residual, all_filters, "edge");
    return builder.add("Conv", inputs, attributes);
  }

  /// Whether each channel of its result comes from that channel of its first input alone.
  static bool pools_channels(const Node& node) {
    if (is_operator(node, "ReduceMean") && node.attributes.flag("keepdims", true)) {
      const Value* axes = node.input(1);
      const int64_t rank = node.output()->fact.rank();
      const auto is_spatial = [&](int64_t axis) { return resolve_axis(axis, rank) > 1; };
      return axes != nullptr && axes->is_constant() && axes->fact.constant->size() > 0 &&
             std::ranges::all_of(elements_of<int64_t>(*axes->fact.constant), is_spatial);
    }
    return is_operator(node, "GlobalAveragePool") || is_operator(node, "AveragePool") ||
           is_operator(node, "MaxPool");
  }

  /// The node on wide operands. Null unless all that vary along the channels are wide or constant.
  Value* carry_through(Builder& builder, const Node& node) const {
    const auto first =
        std::ranges::find_if(node.inputs, [&](const Value* input) { return wide_form(input); });
    const int64_t rank = node.output()->fact.rank();
    if (first == node.inputs.end() || (*first)->fact.rank() != rank ||
        size_along(*first, 1) != size_along(node.output(), 1)) {
      return nullptr;
    }
    const int64_t channels = size_along(wide_form(*first), 1);
    std::vector<Value*> inputs = node.inputs;
    if (pools_channels(node)) {
      inputs[0] = wide_form(inputs[0]);
      return builder.add(node.op->name, inputs, node.attributes);
    }
    const auto axis_of = [&](const Value* input) { return 1 + input->fact.rank() - rank; };
    const auto is_broadcast = [&](const Value* input) {
      return input == nullptr ||
             (input->fact.shape && (axis_of(input) < 0 || size_along(input, axis_of(input)) == 1));
    };
    const auto can_widen = [&](const Value* input) {
      return is_broadcast(input) || input->is_constant() ||
             (wide_form(input) != nullptr && axis_of(input) == 1 &&
              size_along(wide_form(input), 1) == channels);
    };
    if (node.op->formula == nullptr || is_broadcast(*first) ||
        !std::ranges::all_of(inputs, can_widen)) {
      return nullptr;
    }
    for (Value*& input : inputs) {
      if (!is_broadcast(input)) {
        input = input->is_constant() ? pad(builder, input, axis_of(input), channels, "edge")
                                     : wide_form(input);
      }
    }
    return builder.add_node(*node.op, inputs, node.attributes, 1).output();
  }

  Graph& graph_;
  std::unordered_map<const Value*, int64_t> convolving_readers_;
  /// For the Slice of each wide value, that value.
  std::unordered_map<const Value*, Value*> wide_forms_;
};

}  // namespace

void align_channels(Graph& graph) {
  Aligner(graph).run();
  apply_rules(graph, {fold_constants});
}

}  // namespace tenon
