// Which nodes run in the half type. It spreads forwards from the GEMMs and the tables of
// weights, so what comes before them, like the scaling of raw inputs, stays float32.

#include "ops/framework/subgraph.h"
#include "passes/precision/hazards.h"
#include "passes/precision/roles.h"
#include "passes/rewrite.h"

namespace tenon::precision {
namespace {

/// What a value's readers ask of the steps that make it, as far back as the last GEMM or norm.
enum class Care : std::uint8_t {
  none,
  /// No float32 value is rounded on the way. One may be a mask, a divisor or a running sum.
  values,
  /// Nor is any constant.
  exact,
};

struct Notes {
  Care care = Care::none;
  bool is_output = false;
  bool leads_to_gemm = false;
  bool follows_gemm = false;
  bool is_half = false;
};

Care care_asked_by(const Node& node, size_t input) {
  if (needs_exact(node, input)) {
    return Care::exact;
  }
  const bool is_divisor = is_operator(node, "Div") && input == 1;
  const bool is_score = traits_of(node).reads_scores || use_of(node, input) == Use::saturating;
  return is_divisor || is_score ? Care::values : Care::none;
}

class Chooser {
 public:
  Chooser(const Graph& graph, Mixing& mixing)
      : graph_(graph), mixing_(mixing), hazards_(mixing), notes_(graph.value_count()) {}

  std::unordered_set<const Node*> choose() && {
    for (const Value* output : graph_.outputs()) {
      notes_[output->id].is_output = true;
      notes_[output->id].care = mixing_.loops.contains(&graph_) ? Care::values : Care::none;
      if (hazards_.of(output) != Hazard::none) {
        mixing_.hazardous_graphs.insert(&graph_);
      }
    }
    std::for_each(graph_.nodes().rbegin(), graph_.nodes().rend(),
                  [&](const Node& node) { pass_back(node); });
    std::unordered_set<const Node*> chosen;
    for (const Node& node : graph_.nodes()) {
      const Role role = role_of(node);
      const bool follows_gemm = std::ranges::any_of(node.inputs, [&](const Value* input) {
        return input != nullptr && notes_[input->id].follows_gemm;
      });
      const bool is_half = gains(node, role, follows_gemm) && !hazards_.bar(node);
      for (const Value* output : node.outputs) {
        notes_[output->id].follows_gemm = follows_gemm || role == Role::gemm;
        notes_[output->id].is_half = is_half;
      }
      if (is_half) {
        chosen.insert(&node);
      }
    }
    return chosen;
  }

 private:
  /// The notes of all the node's outputs in one.
  Notes asked_of(const Node& node) const {
    Notes all;
    for (const Value* output : node.outputs) {
      const Notes& own = notes_[output->id];
      all.care = std::max(all.care, own.care);
      all.is_output = all.is_output || own.is_output;
      all.leads_to_gemm = all.leads_to_gemm || own.leads_to_gemm;
    }
    return all;
  }

  void pass_back(const Node& node) {
    const Role role = role_of(node);
    const Notes asked = asked_of(node);
    const bool passes_care =
        role != Role::gemm && role != Role::norm && subgraphs_of(node.attributes).empty();
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const Value* input = node.inputs[index];
      if (input == nullptr || input->fact.type != ElementType::float32) {
        continue;
      }
      Notes& own = notes_[input->id];
      own.care =
          std::max({own.care, care_asked_by(node, index), passes_care ? asked.care : Care::none});
      own.leads_to_gemm =
          own.leads_to_gemm || role == Role::gemm || (role != Role::none && asked.leads_to_gemm);
    }
  }

  /// Whether the half type suits the node, if no hazard bars it.
  bool gains(const Node& node, Role role, bool follows_gemm) const {
    const Notes asked = asked_of(node);
    if (role == Role::none ||
        (asked.care == Care::exact && traits_of(node).growth == Growth::bounded)) {
      return false;
    }
    if (role == Role::gemm) {
      // A first GEMM that needs to be exact is no layer of a network: it makes angles, say.
      return asked.care != Care::exact || follows_gemm;
    }
    if (role == Role::lookup) {
      return asked.leads_to_gemm && asked.care != Care::exact;
    }
    // A cache that the caller holds in float32 is not rounded only to be handed back.
    const bool is_cache = role == Role::movement && asked.is_output;
    bool reads_half = false;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const Value* input = node.inputs[index];
      if (use_of(node, index) == Use::other) {
        continue;
      }
      const Care care =
          std::max({asked.care, care_asked_by(node, index), is_cache ? Care::values : Care::none});
      if (notes_[input->id].is_half) {
        reads_half = true;
      } else if (care >= (input->is_constant() ? Care::exact : Care::values)) {
        return false;
      }
    }
    return reads_half;
  }

  const Graph& graph_;
  Mixing& mixing_;
  Hazards hazards_;
  std::vector<Notes> notes_;  // By value.
};

}  // namespace

void enter_subgraph(Mixing& mixing, const Node& node, const std::shared_ptr<Subgraph>& subgraph) {
  const Graph& graph = subgraph->graph;
  const std::vector<Feed>& feeds = subgraph->feeds;
  mixing.subgraphs[&graph] = subgraph;
  Hazards outside(mixing);
  for (size_t index = 0; index < feeds.size(); ++index) {
    const Feed& feed = feeds[index];
    if (feed.kind != Feed::Kind::other && outside.of(node.inputs[feed.source]) != Hazard::none) {
      mixing.hazardous_inputs.insert(graph.inputs()[index]);
    }
  }
  // What one round makes hazardous, the next one reads.
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    Hazards inside(mixing);
    for (size_t index = 0; index < feeds.size(); ++index) {
      const Feed& feed = feeds[index];
      if (feed.kind != Feed::Kind::carried) {
        continue;
      }
      mixing.loops.insert(&graph);
      if (inside.of(graph.outputs()[feed.output]) != Hazard::none) {
        has_changed |= mixing.hazardous_inputs.insert(graph.inputs()[index]).second;
      }
    }
  }
}

std::unordered_set<const Node*> choose_half_nodes(const Graph& graph, Mixing& mixing) {
  return Chooser(graph, mixing).choose();
}

}  // namespace tenon::precision
