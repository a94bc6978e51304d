// Which of a file's nodes may work in a half type. Mixed precision decides that for Tenon's own
// nodes, once norms and attention are recognised. A file's node follows those that it became.

#include "tools/convert/half_choice.h"

#include "base/numeric/round_to_half.h"
#include "ops/framework/subgraph.h"
#include "passes/lineage.h"
#include "passes/precision/roles.h"
#include "passes/rules.h"

namespace tenon::conversion {
namespace {

using enum ElementType;

/// The first with IsInf, which a mask's cast needs.
constexpr int64_t least_opset_for_masks = 10;

bool touches_float32(const Node& node) {
  const auto is_float32 = [](const Value* value) {
    return value != nullptr && value->fact.type == float32;
  };
  return !node.op->reads_only_shapes && (std::ranges::any_of(node.inputs, is_float32) ||
                                         std::ranges::any_of(node.outputs, is_float32));
}

/// Whether the standard lets all its float32 inputs and outputs become a half type together.
bool has_half_form(const NodeMessage& node) {
  const bool gives_statistics = node.operator_name.ends_with("Normalization") &&
                                node.outputs.size() > 1 && !node.outputs[1].empty();
  return (node.domain == onnx::default_domain || node.domain == "com.microsoft") &&
         node.operator_name != "Celu" && !gives_statistics && !has_subgraphs(node);
}

class Chooser {
 public:
  Chooser(const Job& job, Analysis& analysis, ElementType type)
      : job_(job), analysis_(analysis), mixing_{type, job.threads} {}

  HalfChoice choose() && {
    judge(analysis_.graph);
    HalfChoice choice;
    for_each_graph(job_.draft.graph(), [&](const GraphMessage& graph) {
      for (const NodeMessage& node : graph.nodes) {
        const auto found = verdicts_.find(std::string(node.name));
        if (found == verdicts_.end() || !found->second.is_half || !has_half_form(node) ||
            job_.excludes(node)) {
          continue;
        }
        choice.nodes.insert(node.name);
        for (const size_t input : found->second.masks) {
          choice.masks.emplace(node.name, input);
        }
      }
    });
    return choice;
  }

 private:
  struct Verdict {
    bool is_half = true;
    std::vector<size_t> masks;
  };

  /// The graph has only zeros for the large weights, so those are measured as they stream by.
  void measure_weights(Graph& graph) {
    for (const Value& value : graph.values()) {
      const std::optional<Tensor>& constant = value.fact.constant;
      const auto found = analysis_.stand_ins.find(constant ? constant->data() : nullptr);
      if (found == analysis_.stand_ins.end() || value.fact.type != float32) {
        continue;
      }
      const auto [entry, is_new] = magnitudes_.try_emplace(found->second);
      float& largest = entry->second;
      if (is_new) {
        job_.draft.constant(found->second)->stream([&](const Tensor& piece) {
          largest = std::max(largest, largest_finite(piece, job_.threads));
        });
      }
      mixing_.magnitudes[&value] = largest;
    }
  }

  void judge(Graph& graph) {
    Lineage lineage(graph);
    std::vector<bool> matters;
    std::vector<bool> grows;
    for (const Node& node : graph.nodes()) {
      matters.push_back(touches_float32(node));
      grows.push_back(matters.back() && traits_of(node).growth == Growth::grows);
    }
    apply_rules(graph, {collapse_size_arithmetic, recognize_softmax});
    apply_rules(graph, {recognize_gelu, recognize_swish, recognize_norm, recognize_attention});
    apply_rules(graph, {fuse_into_norm});
    lineage.trace();
    measure_weights(graph);
    for (const Node& node : graph.nodes()) {
      for (const std::shared_ptr<Subgraph>& subgraph : subgraphs_of(node.attributes)) {
        if (!subgraph->fault) {
          precision::enter_subgraph(mixing_, node, subgraph);
          judge(subgraph->graph);
        }
      }
    }

    std::unordered_set<const Node*> chosen = precision::choose_half_nodes(graph, mixing_);
    const std::vector<Lineage::Entry>& entries = lineage.entries();
    for (size_t index = 0; index < entries.size(); ++index) {
      // A norm is safe as a whole, but the file has its squares. All its parts stay float32, so
      // that runtimes still recognise it.
      const bool lacks_opset =
          job_.draft.opset() < least_opset_for_masks && !masks_of(entries[index]).empty();
      if (grows[index] || lacks_opset) {
        chosen.erase(entries[index].heir);
      }
    }
    for (size_t index = 0; index < entries.size(); ++index) {
      if (matters[index]) {
        Verdict& verdict = verdicts_[entries[index].origin.node_name];
        verdict.is_half = verdict.is_half && chosen.contains(entries[index].heir);
        std::ranges::copy(masks_of(entries[index]), std::back_inserter(verdict.masks));
      }
    }
  }

  static std::vector<size_t> masks_of(const Lineage::Entry& entry) {
    std::vector<size_t> masks;
    for (size_t own = 0; entry.heir != nullptr && own < entry.heir->inputs.size(); ++own) {
      const auto found = std::ranges::find(entry.inputs, entry.heir->inputs[own]);
      if (found != entry.inputs.end() &&
          precision::use_of(*entry.heir, own) == precision::Use::saturating) {
        masks.push_back(found - entry.inputs.begin());
      }
    }
    return masks;
  }

  const Job& job_;
  Analysis& analysis_;
  precision::Mixing mixing_;
  std::unordered_map<Name, float> magnitudes_;
  std::unordered_map<std::string, Verdict> verdicts_;
};

/// Takes back the nodes that read or give a value which comes within half of float16's limit.
void spare_overflows(const Job& job, const Analysis& analysis, HalfChoice& choice) {
  std::vector<std::pair<Name, Name>> uses;
  NameSet values;
  NameSet masked;
  for (const NodeMessage& node : job.draft.graph().nodes) {
    if (!choice.nodes.contains(node.name)) {
      continue;
    }
    Names names = node.outputs;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (!choice.masks.contains({node.name, index})) {
        names.push_back(node.inputs[index]);
      } else if (job.draft.is(node, "Add")) {
        masked.insert(node.outputs[0]);
      }
    }
    for (const Name name : names) {
      if (analysis.is_float32(name) && !masked.contains(name) && !job.draft.constant(name)) {
        uses.emplace_back(node.name, name);
        values.insert(name);
      }
    }
  }
  const std::unordered_map<Name, Range> ranges = calibrate(job, values);
  for (const auto& [node, value] : uses) {
    const float largest = std::max(-ranges.at(value).low, ranges.at(value).high);
    if (largest > largest_half(float16) / 2 && choice.nodes.erase(node) > 0) {
      job.result.overflowing_nodes.emplace_back(node);
    }
  }
}

}  // namespace

HalfChoice choose_half(const Job& job, Analysis& analysis, ElementType type) {
  HalfChoice choice = Chooser(job, analysis, type).choose();
  if (type == float16 && !job.options.calibration.empty()) {
    spare_overflows(job, analysis, choice);
  }
  return choice;
}

}  // namespace tenon::conversion
