#include "passes/skip/padding_proof.h"

#include <algorithm>

#include "ops/framework/inference.h"
#include "passes/skip/rows.h"

namespace tenon {
namespace {

using Tokens = PaddingProof::Tokens;

/// [batch, tokens, channels]
constexpr Tokens in_rows{-3, -2};
/// [batch, heads, tokens, head size], and with the last two swapped.
constexpr Tokens in_heads{-4, -2};
constexpr Tokens in_keys{-4, -1};

/// False if it was there.
template <typename T>
bool add_once(std::vector<T>& list, const T& item) {
  const bool is_new = std::ranges::find(list, item) == list.end();
  if (is_new) {
    list.push_back(item);
  }
  return is_new;
}

/// The axes along which a Slice, a Split or a Concat moves elements.
std::optional<Integers> moved_axes(const Node& node) {
  if (is_operator(node, "Slice")) {
    return node.input(3) == nullptr ? std::nullopt : node.inputs[3]->fact.integers();
  }
  if (is_operator(node, "Split") || is_operator(node, "Concat")) {
    return Integers{node.attributes.integer("axis", 0)};
  }
  return std::nullopt;
}

class Prover {
 public:
  explicit Prover(const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      if (is_operator(node, "ReduceSum")) {
        summed_.insert(node.inputs[0]);
      }
    }
  }

  /// False if the node would spread wrong values to other tokens.
  bool follow(const Node& node) {
    const auto follows = [&](const Value* input) { return proof_.followers.contains(input); };
    const auto is_spoiled = [&](const Value* input) { return tokens_of(input) != nullptr; };
    const bool is_packed = pack(node);
    if (is_packed || std::ranges::any_of(node.inputs, follows)) {
      proof_.followers.insert(node.outputs.begin(), node.outputs.end());
    }
    if (is_packed || node.op->reads_only_shapes || std::ranges::none_of(node.inputs, is_spoiled)) {
      return true;
    }
    const auto has_rank = [](const Value* output) { return output->fact.shape.has_value(); };
    return std::ranges::all_of(node.outputs, has_rank) &&
           (reads_by_position(node) || weighs(node) || attends(node) || keeps_tokens_apart(node) ||
            transposes(node) || regroups(node));
  }

  PaddingProof result() && { return std::move(proof_); }

 private:
  const Tokens* tokens_of(const Value* value) const {
    const auto found = proof_.spoiled.find(value);
    return found == proof_.spoiled.end() ? nullptr : &found->second;
  }

  bool lies_as(const Value* value, const Tokens& tokens) const {
    return tokens_of(value) != nullptr && tokens_of(value)->lies_as(tokens);
  }

  bool is_packed(const Value* value) const {
    return tokens_of(value) != nullptr && tokens_of(value)->is_packed;
  }

  /// Each run checks that these are the sizes of the batch and of its sequences.
  void note_sizes(const Value* value, const Tokens& tokens) {
    note_batch(size_along(value, tokens.batch_axis));
    note_length(size_along(value, tokens.token_axis));
  }

  void note_batch(const Dim& size) {
    if (add_once(known_batches_, size)) {
      proof_.batch_sizes.push_back(size);
    }
  }

  void note_length(const Dim& size) {
    if (add_once(known_lengths_, size)) {
      proof_.lengths.push_back(size);
    }
  }

  /// For sizes that are right if the node's inputs' are. They need no check, which is as well:
  /// after many layers they are too involved to write down.
  void imply_sizes(const Value* value, const Tokens& tokens) {
    add_once(known_batches_, size_along(value, tokens.batch_axis));
    add_once(known_lengths_, size_along(value, tokens.token_axis));
  }

  /// Returns true, so that a rule can end with it.
  bool spoil(const Node& node, const Tokens& tokens) {
    for (const Value* output : node.outputs) {
      note_sizes(output, tokens);
      proof_.spoiled[output] = tokens;
    }
    return true;
  }

  bool has_row_for_each_token(const Value* input, const Value* output) const {
    return input->fact.rank() == 3 && !known_to_broadcast(input->fact, output->fact) &&
           (tokens_of(input) == nullptr || lies_as(input, in_rows));
  }

  /// A stretch of packed nodes starts at a matmul, unless the tokens have been pooled by then.
  bool pack(const Node& node) {
    const InputSet rows = row_inputs_of(node);
    const bool is_weighed = is_operator(node, "Mul") && summed_.contains(node.output());
    if (rows.bits == 0 || node.output()->fact.rank() != 3 || is_weighed) {
      return false;
    }
    const Value* left = node.inputs[0];
    const bool starts = multiplies(node) && !is_shared_by_tokens(left) &&
                        (tokens_of(left) != nullptr || !proof_.followers.contains(left));
    if (!starts && std::ranges::none_of(node.inputs, [&](auto* each) { return is_packed(each); })) {
      return false;
    }
    std::vector<const Value*> by_token;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const Value* input = node.inputs[index];
      const bool varies = rows.contains(index) && input != nullptr && !is_shared_by_tokens(input);
      if (varies ? !has_row_for_each_token(input, node.output()) : tokens_of(input) != nullptr) {
        return false;
      }
      if (varies) {
        by_token.push_back(input);
      }
    }
    for (const Value* input : by_token) {
      note_sizes(input, in_rows);
    }
    imply_sizes(node.output(), in_rows);
    return spoil(node, {.is_packed = true});
  }

  bool reads_by_position(const Node& node) {
    const std::optional<Margin> margin = margin_read_by(node);
    const Tokens* tokens = margin ? tokens_of(node.inputs[0]) : nullptr;
    if (tokens == nullptr || margin->axis != tokens->token_axis) {
      return false;
    }
    int64_t& count = margin->count > 0 ? proof_.first_read : proof_.last_read;
    count = std::max(count, std::abs(margin->count));
    return true;
  }

  /// A sum over the tokens of their rows times weights, as in masked pooling.
  bool weighs(const Node& node) {
    const Node* product = is_operator(node, "ReduceSum") ? made_by(node.inputs[0], "Mul") : nullptr;
    if (product == nullptr || node.input(1) == nullptr) {
      return false;
    }
    const std::optional<Integers> axes = node.inputs[1]->fact.integers();
    const size_t side = is_packed(product->inputs[0]) ? 0 : 1;
    Value* weights = product->inputs[1 - side];
    if ((axes != Integers{1} && axes != Integers{-2}) || !is_packed(product->inputs[side]) ||
        weights->fact.rank() != 3) {
      return false;
    }
    // Neither makes anything else of a zero.
    while ((made_by(weights, "Cast") != nullptr || made_by(weights, "Expand") != nullptr) &&
           weights->producer->inputs[0]->fact.rank() == 3 &&
           !is_opaque(weights->producer->inputs[0]->fact.type)) {
      weights = weights->producer->inputs[0];
    }
    note_sizes(weights, in_rows);
    add_once(proof_.weights, weights);
    return true;
  }

  bool attends(const Node& node) {
    Value* mask = is_operator(node, "FusedAttention") ? node.input(3) : nullptr;
    if (mask == nullptr || mask->fact.rank() != 4 || mask->fact.type != ElementType::float32 ||
        !lies_as(node.inputs[0], in_heads) || !lies_as(node.inputs[1], in_keys) ||
        !lies_as(node.inputs[2], in_heads)) {
      return false;
    }
    note_sizes(mask, in_keys);
    add_once(proof_.masks, mask);
    imply_sizes(node.output(), in_heads);
    return spoil(node, in_heads);
  }

  /// It works row by row, or moves elements along other axes.
  bool keeps_tokens_apart(const Node& node) {
    const std::optional<Integers> moved = moved_axes(node);
    const InputSet rows = moved ? InputSet::from(0) : row_inputs_of(node);
    std::optional<Tokens> common;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (const Tokens* tokens = tokens_of(node.inputs[index])) {
        if (!rows.contains(index) || !tokens->lies_as(common.value_or(*tokens))) {
          return false;
        }
        common = {tokens->batch_axis, tokens->token_axis};
      }
    }
    const int64_t rank = node.output()->fact.rank();
    const auto mixes_tokens = [&](int64_t axis) {
      const int64_t from_end = resolve_axis(axis, rank) - rank;
      return from_end == common->batch_axis || from_end == common->token_axis;
    };
    const Integers mixed = moved.value_or(node.op->formula != nullptr ? Integers() : Integers{-1});
    if (std::ranges::any_of(mixed, mixes_tokens)) {
      return false;
    }
    const auto is_spoiled = [&](const Value* input) { return tokens_of(input) != nullptr; };
    if (node.op->formula != nullptr ||
        (is_operator(node, "Concat") && std::ranges::all_of(node.inputs, is_spoiled))) {
      note_operands(node, common.value());
    }
    return spoil(node, common.value());
  }

  /// Checks the operands that could widen a node's result, in place of that result.
  void note_operands(const Node& node, const Tokens& tokens) {
    for (const Value* input : node.inputs) {
      const auto may_widen = [&](int64_t axis) {
        return input != nullptr && input->fact.rank() >= -axis && size_along(input, axis) != 1;
      };
      if (may_widen(tokens.batch_axis)) {
        note_batch(size_along(input, tokens.batch_axis));
      }
      if (may_widen(tokens.token_axis)) {
        note_length(size_along(input, tokens.token_axis));
      }
    }
    imply_sizes(node.output(), tokens);
  }

  bool transposes(const Node& node) {
    if (!is_operator(node, "Transpose") || !node.attributes.has("perm")) {
      return false;
    }
    const Integers order = node.attributes.integers("perm");
    const auto moved = [&](int64_t axis) -> int64_t {
      return std::ranges::find(order, axis + std::ssize(order)) - order.end();
    };
    const Tokens& tokens = *tokens_of(node.inputs[0]);
    return spoil(node, {moved(tokens.batch_axis), moved(tokens.token_axis)});
  }

  /// The batch stays the first axis. The tokens keep the axes before them, or those after.
  bool regroups(const Node& node) {
    const bool keeps_order = is_operator(node, "Reshape") || is_operator(node, "Squeeze") ||
                             is_operator(node, "Unsqueeze");
    const Tokens* tokens = keeps_order ? tokens_of(node.inputs[0]) : nullptr;
    if (tokens == nullptr || tokens->batch_axis != -node.inputs[0]->fact.rank()) {
      return false;
    }
    const int64_t rank = node.output()->fact.rank();
    const Dims& from = node.inputs[0]->fact.shape.value();
    const Dims& to = node.output()->fact.shape.value();
    if (const int64_t axis = tokens->token_axis - tokens->batch_axis;
        axis < rank && std::equal(from.begin() + 1, from.begin() + axis, to.begin() + 1)) {
      if (product(std::span(from).subspan(axis + 1)) == product(std::span(to).subspan(axis + 1))) {
        add_once(known_lengths_, to[axis]);
      }
      return spoil(node, {-rank, axis - rank});
    }
    bool stays = tokens->token_axis > -rank;
    for (int64_t axis = tokens->token_axis + 1; stays && axis < 0; ++axis) {
      stays = size_along(node.inputs[0], axis) == size_along(node.output(), axis);
    }
    return stays && spoil(node, {-rank, tokens->token_axis});
  }

  PaddingProof proof_;
  Dims known_batches_;
  Dims known_lengths_;
  std::unordered_set<const Value*> summed_;
};

bool can_be_checked(const Dims& sizes) {
  std::set<size_t> inputs;
  return std::ssize(sizes) <= max_tracked_elements &&
         std::ranges::all_of(sizes, [&](const Dim& size) { return size.collect_inputs(inputs); });
}

}  // namespace

bool is_shared_by_tokens(const Value* value) {
  const Dims& shape = value->fact.shape.value();
  return shape.empty() ||
         std::count(shape.begin(), shape.end() - 1, Dim(1)) == value->fact.rank() - 1;
}

std::optional<PaddingProof> prove_padding_unread(const Graph& graph, bool zeroes_outputs) {
  Prover prover(graph);
  if (!std::ranges::all_of(graph.nodes(), [&](const Node& node) { return prover.follow(node); })) {
    return std::nullopt;
  }
  PaddingProof proof = std::move(prover).result();
  const auto is_spoiled = [&](const Value* value) {
    const auto found = proof.spoiled.find(value);
    return found != proof.spoiled.end() &&
           !(zeroes_outputs && value->fact.rank() == 3 && found->second.lies_as(in_rows) &&
             is_float(value->fact.type));
  };
  const auto comes_late = [&](const Value* value) { return proof.followers.contains(value); };
  if (proof.masks.empty() || std::ranges::any_of(graph.outputs(), is_spoiled) ||
      std::ranges::any_of(proof.masks, comes_late) ||
      std::ranges::any_of(proof.weights, comes_late) || !can_be_checked(proof.batch_sizes) ||
      !can_be_checked(proof.lengths)) {
    return std::nullopt;
  }
  return proof;
}

}  // namespace tenon
