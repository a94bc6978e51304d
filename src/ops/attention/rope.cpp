// RoPE: RotaryEmbedding, as the standard has it and as com.microsoft had it first, and
// the multimodal form.

#include "ops/attention/heads.h"
#include "ops/autodiff/backward.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"
#include "ops/framework/quantity.h"

namespace tenon {
namespace {

enum Input : std::uint8_t { data, cos_cache, sin_cache, position_ids };

/// The com.microsoft operator lets one position stand for the first of a run, reads a cache that is
/// wider than is needed as more rows of the right width, and can take the head size from them.
constexpr std::string_view microsoft_rules = "microsoft_rules";

/// Its scale changes nothing, and packed batches only lift a limit on the number of tokens.
void import_microsoft(Import& node) {
  const std::vector<Value*>& inputs = node.inputs;
  node.attributes.set(microsoft_rules, int64_t{1});
  node.results = {node.builder.add("RotaryEmbedding", {inputs[0], inputs[2], inputs[3], inputs[1]},
                                   node.attributes)};
}

/// For each pair, which of the three positions turns it: the time's, the height's or the width's.
Integers streams_of_pairs(const Attributes& attributes) {
  constexpr int64_t most_pairs = 1 << 16;
  const auto& sections = attributes.required<Integers>("mrope_section");
  const auto is_sane = [](int64_t size) { return size >= 0 && size <= most_pairs; };
  const int64_t layout = attributes.integer("mrope_layout", 0);
  if (sections.size() != 3 || !std::ranges::all_of(sections, is_sane) || layout < 0 || layout > 1) {
    reject("mrope_section {} must be three sizes, and mrope_layout {} must be 0 or 1",
           to_string(sections), layout);
  }
  Integers streams;
  for (int64_t stream = 0; stream < 3; ++stream) {
    streams.insert(streams.end(), sections[stream], stream);
  }
  for (int64_t pair = 0; layout == 1 && pair < std::ssize(streams); ++pair) {
    streams[pair] = pair < 3 * sections[pair % 3] ? pair % 3 : 0;
  }
  return streams;
}

/// M-RoPE picks each token's angles from the caches, pair by pair.
void import_multimodal(Import& node) {
  Builder& builder = node.builder;
  const Integers streams = streams_of_pairs(node.attributes);
  Value* by_pair = builder.add("Gather", {node.inputs[1], builder.integers(streams)});
  Value* positions = builder.add("Transpose", {by_pair}, {{"perm", Integers{1, 2, 0}}});
  Value* rows = builder.reshape(positions, {-1, std::ssize(streams)});
  const auto angles = [&](Value* cache) {
    const Quantity picked{&builder, builder.add("GatherElements", {cache, rows})};
    return builder.add("Reshape", {(picked * node.attributes.real("scale", 1)).value,
                                   builder.add("Shape", {positions})});
  };
  node.attributes.set(microsoft_rules, int64_t{1});
  node.results = {builder.add("RotaryEmbedding",
                              {node.inputs[0], angles(node.inputs[2]), angles(node.inputs[3])},
                              node.attributes)};
}

/// The inputs are the angles, and then the queries and the keys, each followed by its halves
/// swapped.
void import_gemma(Import& node) {
  Builder& builder = node.builder;
  Value* angles = builder.add("Unsqueeze", {node.inputs[0], builder.integers({1})});
  const auto table = [&](std::string_view name) {
    return Quantity{&builder, builder.add(name, {angles})}.cast(node.inputs[1]->fact.type);
  };
  const Quantity cosines = table("Cos");
  const Quantity sines = table("Sin");
  for (const size_t first : {1, 3}) {
    const Quantity turned = cosines * Quantity{&builder, node.inputs[first]} +
                            sines * Quantity{&builder, node.inputs[first + 1]};
    node.results.push_back(turned.value);
  }
}

ElementType rotary_type(const Inference& inference) {
  expect_one_type(inference, {data, cos_cache, sin_cache});
  expect_indices(inference, position_ids, "position_ids");
  return inference.input(data).type;
}

Dims heads_of(const Inference& inference) {
  const Dims& shape = inference.shape(data);
  const int64_t heads = inference.attributes.integer("num_heads", 0);
  if (shape.size() != 3 || heads != 0) {
    return split_heads(shape, heads);
  }
  if (!inference.attributes.flag(microsoft_rules) ||
      inference.attributes.flag("rotary_embedding_dim")) {
    reject("an input of 3 axes needs num_heads");
  }
  const Dim head_size = inference.shape(cos_cache).back() * 2;
  const Dim count = head_size == 0 ? Dim(0) : floor_div(shape[2], head_size);
  if (known_to_differ(count * head_size, shape[2])) {
    reject("cannot cut a width of {} into heads of {}", shape[2].to_string(),
           head_size.to_string());
  }
  return {shape[0], count, shape[1], head_size};
}

Dim pair_count(const Inference& inference, const Dim& head_size) {
  const int64_t asked = inference.attributes.integer("rotary_embedding_dim", 0);
  const Dim turned = asked == 0 ? head_size : Dim(asked);
  const bool fits = asked >= 0 && (!head_size.is_constant() || asked <= head_size.value());
  if (!fits || (turned.is_constant() && turned.value() % 2 != 0)) {
    reject("cannot turn {} elements of a head of {} in pairs", turned.to_string(),
           head_size.to_string());
  }
  return floor_div(turned, 2);
}

bool has_first_position(const Inference& inference) {
  return inference.attributes.flag(microsoft_rules) && inference.has(position_ids) &&
         inference.rank(position_ids) < 2;
}

void rotary_shape(Inference& inference) {
  const bool has_positions = inference.has(position_ids);
  expect_rank(inference, cos_cache, "cos_cache", has_positions ? 2 : 3);
  const Dims& cache = inference.shape(cos_cache);
  expect_shape(inference, sin_cache, "sin_cache", cache);
  const Dims heads = heads_of(inference);
  const Dim pairs = pair_count(inference, heads[3]);
  const bool may_be_wide = inference.attributes.flag(microsoft_rules);
  if (known_to_differ(cache.back(), pairs) &&
      (!may_be_wide || known_to_differ(cache.back() * 2, heads[3]))) {
    reject("its caches must be {} wide, one for each pair, and are {}", pairs.to_string(),
           inference.input(cos_cache).description());
  }
  if (!has_positions) {
    expect_broadcast_to(inference, cos_cache, "cos_cache", {heads[0], heads[2], pairs});
  } else if (has_first_position(inference)) {
    expect_broadcast_to(inference, position_ids, "position_ids of one axis", {1});
  } else {
    expect_rank(inference, position_ids, "position_ids", 2);
    expect_broadcast_to(inference, position_ids, "position_ids", {heads[0], heads[2]});
  }
  same_shape(inference);
}

void lower_rotary(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const Shape shape = as_constants(heads_of(lowering.facts)).value();
  const int64_t pairs = pair_count(lowering.facts, shape[3]).value();
  View positions = lowering.input(position_ids);
  if (has_first_position(lowering.facts)) {
    positions = recorder.map({recorder.iota(shape[2], 1, 2), positions}, [](auto terms) {
      return terms[0] + cast(terms[1], ElementType::int64);
    });
  }
  const auto table = [&](Input input) {
    View cache = lowering.input(input);
    if (positions.is_present()) {
      const int64_t rows = pairs == 0 ? cache.shape[0] : cache.size() / pairs;
      return lowering.call("Gather",
                           {reinterpret(recorder.dense(cache), {rows, pairs}), positions});
    }
    return cache;
  };
  const View input = lowering.input(data);
  const View cosines = table(cos_cache);
  const View turned = apply_rope(recorder, split_heads(recorder, input, shape[1]), cosines,
                                 table(sin_cache), lowering.attributes().flag("interleaved"));
  lowering.results = {input.rank() == 3 ? merge_heads(recorder, turned) : turned};
}

/// It turns back by the same angles.
void rotary_gradient(Backward& backward) {
  if (backward.wants(cos_cache) || backward.wants(sin_cache)) {
    lack_gradient("with respect to its caches");
  }
  std::vector<Value*> inputs = backward.node.inputs;
  inputs[data] = backward.gradient();
  inputs[sin_cache] = backward.add("Neg", {inputs[sin_cache]});
  backward.results[data] = backward.add("RotaryEmbedding", inputs, backward.attributes());
}

}  // namespace

constexpr auto rope_table = std::to_array<Operator>({
    {.name = "RotaryEmbedding",
     .min_inputs = 3,
     .max_inputs = 4,
     .attributes = "interleaved num_heads rotary_embedding_dim",
     .accepts = Accepts::floats,
     .traits = {.role = Role::arithmetic, .untrained_inputs = InputSet::from(1)},
     .type = rotary_type,
     .shape = rotary_shape,
     .lower = lower_rotary,
     .gradient = rotary_gradient},
    {.name = "com.microsoft.RotaryEmbedding",
     .min_inputs = 4,
     .max_inputs = 4,
     .attributes = "interleaved num_heads rotary_embedding_dim is_packed_batching scale",
     .import = import_microsoft},
    {.name = "com.microsoft.MRotaryEmbedding",
     .min_inputs = 4,
     .max_inputs = 4,
     .attributes = "interleaved num_heads rotary_embedding_dim is_packed_batching scale "
                   "mrope_layout mrope_section",
     .import = import_multimodal},
    {.name = "com.microsoft.GemmaRotaryEmbedding",
     .min_inputs = 5,
     .max_inputs = 5,
     .max_outputs = 2,
     .import = import_gemma},
});
extern constexpr OperatorTable rope_operators = rope_table;

}  // namespace tenon
