// Embeddings other than BERT's: of a word from its characters, of a row that is packed as in GGUF,
// and of the distance between two tokens.

#include <cmath>

#include "ops/framework/expectations.h"
#include "ops/framework/quantity.h"
#include "ops/microsoft/coded_weights.h"

namespace tenon {
namespace {

using enum ElementType;

/// The most that a convolution finds in any window of a word, through tanh. Words are rows of
/// characters, with 0 for padding. One that starts with padding gives zeros.
void import_word_conv(Import& node) {
  Builder& builder = node.builder;
  const auto quantity = [&](Value* value) { return Quantity{&builder, value}; };
  const Quantity words = quantity(node.inputs[0]);
  Value* characters = builder.add(
      "Unsqueeze", {builder.add("Gather", {node.inputs[3], words.value}), builder.integers({1})});
  Value* found = builder.reshape(
      delegate(node, "Conv", {characters, node.inputs[1], node.inputs[2]}, {})[0], {0, 0, -1});
  const Quantity is_character = words.with("Greater", words.constant(0));
  const Quantity lengths =
      is_character.cast(int64).with("ReduceSum", quantity(builder.integers({1})));
  const Quantity last_starts =
      (lengths - quantity(builder.size_along(node.inputs[1], 2))).with("Max", lengths.constant(0));
  Value* starts = builder.add(
      "Range", {builder.scalar(int64, 0), builder.size_along(found, 2), builder.scalar(int64, 1)});
  Value* counts =
      builder.add("LessOrEqual", {starts, builder.reshape(last_starts.value, {0, 1, 1})});
  Value* kept = builder.add(
      "Where",
      {counts, found, quantity(found).constant(-std::numeric_limits<double>::infinity()).value});
  const Quantity best =
      quantity(builder.add("ReduceMax", {kept, builder.integers({2})}, {{"keepdims", int64_t{0}}}));
  node.results = {builder.add("Where", {builder.slice(is_character.value, 1, 0, 1),
                                        best.through("Tanh").value, best.constant(0).value})};
}

/// The numbers are GGUF's.
std::string packed_format_of(const Attributes& attributes) {
  constexpr auto formats = std::to_array<std::pair<int64_t, const char*>>({{0, "f32"},
                                                                           {1, "f16"},
                                                                           {2, "q4_0"},
                                                                           {6, "q5_0"},
                                                                           {8, "q8_0"},
                                                                           {13, "q5_k"},
                                                                           {14, "q6_k"},
                                                                           {16, "iq2_xxs"},
                                                                           {17, "iq2_xs"},
                                                                           {18, "iq3_xxs"},
                                                                           {20, "iq4_nl"},
                                                                           {22, "iq2_s"},
                                                                           {23, "iq4_xs"},
                                                                           {30, "bf16"},
                                                                           {42, "q2_0"}});
  const auto number = attributes.required<int64_t>("packed_type");
  for (const auto& [known, name] : formats) {
    if (known == number) {
      return std::string("gguf:") + name;
    }
  }
  fail(ErrorCode::not_implemented, "packed_type {} is not supported", number);
}

/// An index that is out of range takes the first row.
void import_gather_packed(Import& node) {
  Builder& builder = node.builder;
  const Quantity indices = Quantity{&builder, node.inputs[1]}.cast(int64);
  const Quantity rows = indices.with("Max", indices.constant(0));
  Value* is_inside = builder.add("Less", {rows.value, builder.size_along(node.inputs[0], 0)});
  Value* bytes = builder.add(
      "Gather",
      {node.inputs[0], builder.add("Where", {is_inside, rows.value, rows.constant(0).value})});
  node.results = {builder.add(
      "DequantizePackedRows", {bytes},
      {{"format", packed_format_of(node.attributes)},
       {"width", positive_attribute(node.attributes, "K")},
       {"output_dtype", node.attributes.integer("output_dtype", static_cast<int64_t>(bfloat16))}})};
}

/// T5's buckets, for each distance up to the farthest: one each for the nearest, and then by
/// logarithm.
Integers buckets_by_distance(int64_t buckets, int64_t farthest) {
  constexpr int64_t limit = 1 << 20;
  const int64_t exact = buckets / 2;
  if (exact < 1 || farthest <= exact || farthest > limit) {
    reject("{} buckets cannot cover a max_distance of {}", buckets, farthest);
  }
  const auto logarithm = [&](int64_t distance) {
    return std::log(static_cast<float>(distance) / static_cast<float>(exact));
  };
  Integers all(farthest + 1);
  for (int64_t distance = 0; distance <= farthest; ++distance) {
    const float share = distance < exact ? 0 : logarithm(distance) / logarithm(farthest);
    const int64_t far = exact + static_cast<int64_t>(share * static_cast<float>(buckets - exact));
    all[distance] = distance < exact ? distance : std::min(far, buckets - 1);
  }
  return all;
}

/// The table is declared as [buckets, heads], and holds its transpose.
void import_relative_bias(Import& node) {
  Builder& builder = node.builder;
  const Shape table = weight_shape(node.inputs[0], 2);
  const bool is_two_way = node.attributes.flag("is_bidirectional");
  const int64_t buckets = table[0] / (is_two_way ? 2 : 1);
  const auto farthest = node.attributes.required<int64_t>("max_distance");
  const auto positions = [&](size_t length, const Integers& shape) {
    Value* all =
        builder.add("Range", {builder.scalar(int64, 0), builder.reshape(node.inputs[length], {}),
                              builder.scalar(int64, 1)});
    return Quantity{&builder, builder.reshape(all, shape)};
  };
  const Quantity back = positions(1, {-1, 1}) - positions(2, {1, -1});
  const Quantity distance = is_two_way ? back.through("Abs") : back.with("Max", back.constant(0));
  Quantity bucket =
      Quantity{&builder, builder.integers(buckets_by_distance(buckets, farthest))}.with(
          "Gather", distance.with("Min", back.constant(static_cast<double>(farthest))));
  if (is_two_way) {
    bucket =
        bucket + back.with("Less", back.constant(0)).cast(int64) * static_cast<double>(buckets);
  }
  node.results = {builder.add(
      "Gather", {builder.reshape(node.inputs[0], {1, table[1], table[0]}), bucket.value},
      {{"axis", int64_t{2}}})};
}

}  // namespace

constexpr auto embeddings_table = std::to_array<Operator>({
    {.name = "com.microsoft.WordConvEmbedding",
     .min_inputs = 4,
     .max_inputs = 4,
     .attributes = "char_embedding_size conv_window_size embedding_size",
     .import = import_word_conv},
    {.name = "com.microsoft.GatherPacked",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "K output_dtype packed_type",
     .import = import_gather_packed},
    {.name = "com.microsoft.RelativePositionBias",
     .min_inputs = 3,
     .max_inputs = 3,
     .attributes = "is_bidirectional max_distance",
     .import = import_relative_bias},
});
extern constexpr OperatorTable embeddings_operators = embeddings_table;

}  // namespace tenon
