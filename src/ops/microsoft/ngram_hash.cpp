// NGramHashMapping, for padded and for ragged batches: Engram's hashes of the n-grams that end at
// each token. The last few tokens of each sequence are carried from one call to the next.

#include "base/numeric/elements.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/framework/expectations.h"
#include "ops/framework/pieces.h"
#include "ops/microsoft/ragged.h"
#include "ops/microsoft/speculation.h"

namespace tenon {
namespace {

/// Those of the ragged form. The other gets them by leaving out the offsets.
enum Input : std::uint8_t {
  ids,
  multipliers,
  vocabulary_sizes,
  offsets,
  past_ids,
  head_offsets,
  end_token,
  segments,
  past_segments,
  capture_count
};

int64_t history_of(const Attributes& attributes) {
  constexpr int64_t longest = 1 << 10;
  const auto order = attributes.required<int64_t>("max_ngram_size");
  if (order < 2 || order > longest) {
    reject("max_ngram_size is {}; it must be from 2 to {}", order, longest);
  }
  return order - 1;
}

void hash_types(Inference& inference) {
  expect_indices(inference, ids, "input_ids");
  expect_one_type(inference,
                  {ids, multipliers, vocabulary_sizes, past_ids, head_offsets, end_token});
  for (size_t output = 0; output < 4; ++output) {
    inference.set_type(output == 2 ? ElementType::int32 : inference.input(ids).type, output);
  }
}

void hash_shape(Inference& inference) {
  const int64_t history = history_of(inference.attributes);
  const Dim heads = Dim(history) * positive_attribute(inference.attributes, "n_head_per_ngram");
  expect_rank(inference, ids, "input_ids", inference.has(offsets) ? 1 : 2);
  expect_rank(inference, offsets, "cumulative_sequence_length", 1);
  expect_rank(inference, multipliers, "multipliers", 1);
  Dims shape = inference.shape(ids);
  const Dim batch = inference.has(offsets) ? max(inference.shape(offsets)[0] - 1, 0) : shape[0];
  if ((Dim(history) - inference.shape(multipliers)[0]).is_nonnegative()) {
    reject("it needs {} multipliers", history + 1);
  }
  expect_shape(inference, vocabulary_sizes, "vocab_sizes", {heads});
  expect_shape(inference, head_offsets, "head_offsets", {heads});
  expect_shape(inference, past_ids, "past_ids", {batch, history});
  expect_shape(inference, past_segments, "past_segment_ids", {batch, history});
  expect_shape(inference, segments, "segment_ids", shape);
  expect_shape(inference, capture_count, "capture_count", {batch});
  shape.push_back(heads);
  inference.set_shape(shape);
  inference.set_shape({batch, history}, 1);
  inference.set_shape({batch, history}, 2);
  inference.set_shape(
      {batch, speculation_depth(inference.attributes, "state_update_capacity"), history}, 3);
}

using Numbers = CountedVector<int64_t>;

class Hasher {
 public:
  explicit Hasher(const Computation& computation)
      : history_(history_of(computation.attributes())),
        pad_(computation.attributes().required<int64_t>("pad_id")),
        filler_(computation.has(end_token)
                    ? only_element(computation.tensor(end_token), "eos_token_id")
                    : pad_),
        capacity_(computation.attributes().integer("state_update_capacity", 0)),
        resets_at_end_(computation.has(end_token) && computation.attributes().flag("reset_on_eos")),
        is_narrow_(computation.output_type() == ElementType::int32) {
    for (size_t input = 0; input < inputs_.size(); ++input) {
      inputs_[input] = computation.has(input)
                           ? counted_elements_of<int64_t>(computation.tensor(input))
                           : Numbers();
    }
    if (std::ranges::min(inputs_[vocabulary_sizes]) < 1) {
      reject("every entry of vocab_sizes must be positive");
    }
  }

  void add_sequence(int64_t row, int64_t first, int64_t length) {
    const Numbers tokens = joined(past_ids, ids, row, first, length, filler_);
    const bool has_segments = !inputs_[segments].empty();
    const Numbers labels =
        has_segments
            ? joined(past_segments, segments, row, first, length,
                     inputs_[segments][std::min<size_t>(first, inputs_[segments].size() - 1)])
            : Numbers(tokens.size());
    // What stands before `start` is out of reach.
    int64_t start = 0;
    for (int64_t place = 1; place < std::ssize(tokens); ++place) {
      if ((resets_at_end_ && tokens[place - 1] == filler_) || labels[place] != labels[place - 1]) {
        start = place;
      }
      if (place >= history_) {
        add_hashes(tokens, start, place);
      }
    }
    outputs[1].insert(outputs[1].end(), tokens.end() - history_, tokens.end());
    outputs[2].insert(outputs[2].end(), labels.end() - history_, labels.end());
    const int64_t captured =
        inputs_[capture_count].empty() ? 0 : std::min(length, inputs_[capture_count][row]);
    for (int64_t slot = 0; slot < capacity_ * history_; ++slot) {
      outputs[3].push_back(
          slot / history_ < captured ? tokens[slot / history_ + 1 + slot % history_] : pad_);
    }
  }

  std::array<Numbers, 4> outputs;

 private:
  Numbers joined(Input past, Input fresh, int64_t row, int64_t first, int64_t length,
                 int64_t filler) const {
    Numbers all(history_, filler);
    if (!inputs_[past].empty()) {
      std::copy_n(inputs_[past].begin() + row * history_, history_, all.begin());
    }
    all.insert(all.end(), inputs_[fresh].begin() + first, inputs_[fresh].begin() + first + length);
    return all;
  }

  void add_hashes(const Numbers& tokens, int64_t start, int64_t place) {
    const Numbers& sizes = inputs_[vocabulary_sizes];
    const int64_t heads = std::ssize(sizes) / history_;
    poll_.count(std::ssize(sizes));
    std::uint64_t mix = 0;
    for (int64_t shift = 0; shift <= history_; ++shift) {
      const int64_t token = place - shift < start ? filler_ : tokens[place - shift];
      mix ^= static_cast<std::uint64_t>(token) *
             static_cast<std::uint64_t>(inputs_[multipliers][shift]);
      const int64_t number =
          is_narrow_ ? static_cast<std::int32_t>(mix) : static_cast<int64_t>(mix);
      for (int64_t head = (shift - 1) * heads; shift > 0 && head < shift * heads; ++head) {
        const int64_t rest = number % sizes[head];
        const std::uint64_t offset =
            inputs_[head_offsets].empty() ? 0 : inputs_[head_offsets][head];
        outputs[0].push_back(static_cast<int64_t>(offset + (rest < 0 ? rest + sizes[head] : rest)));
      }
    }
  }

  int64_t history_;
  int64_t pad_;
  int64_t filler_;
  int64_t capacity_;
  bool resets_at_end_;
  bool is_narrow_;
  std::array<Numbers, capture_count + 1> inputs_;
  InterruptionPoll poll_;
};

void compute_hashes(Computation& computation) {
  const Shape& shape = computation.tensor(ids).shape();
  const std::vector<SequenceBatch> batches =
      computation.has(offsets)
          ? batches_of(elements_of<int64_t>(computation.tensor(offsets)), shape[0])
          : std::vector<SequenceBatch>{{0, shape[0], 0, shape[1]}};
  Hasher hasher(computation);
  for (const SequenceBatch& batch : batches) {
    for (int64_t row = 0; row < batch.count; ++row) {
      hasher.add_sequence(batch.first_sequence + row, batch.first_token + row * batch.length,
                          batch.length);
    }
  }
  for (size_t output = 0; output < computation.node.outputs.size(); ++output) {
    computation.results.emplace_back(make_tensor(
        computation.output_type(output), computation.output_shape(output), hasher.outputs[output]));
  }
}

void import_padded(Import& node) {
  node.inputs.insert(node.inputs.begin() + offsets, nullptr);
  node.results =
      delegate(node, "com.microsoft.VarlenNGramHashMapping", node.inputs, node.attributes, 2);
}

}  // namespace

constexpr auto ngram_hash_table = std::to_array<Operator>({
    {.name = "com.microsoft.NGramHashMapping",
     .min_inputs = 3,
     .max_inputs = 7,
     .max_outputs = 2,
     .attributes = "max_ngram_size n_head_per_ngram pad_id reset_on_eos",
     .import = import_padded},
    {.name = "com.microsoft.VarlenNGramHashMapping",
     .min_inputs = 3,
     .max_inputs = 10,
     .max_outputs = 4,
     .attributes = "max_ngram_size n_head_per_ngram pad_id reset_on_eos state_update_capacity",
     .types = hash_types,
     .shape = hash_shape,
     .compute = compute_hashes},
});
extern constexpr OperatorTable ngram_hash_operators = ngram_hash_table;

}  // namespace tenon
