// GreedySearch, and Sampling, which draws each token from the likeliest few.

#include <cmath>
#include <numeric>
#include <random>

#include "base/numeric/elements.h"
#include "ops/microsoft/search/rules.h"

namespace tenon {
namespace {

using namespace search;

enum Input : std::uint8_t { repetition_penalty = 3, presence_mask = 7, seed, input_count };

CountedVector<double> shares_of(std::span<const float> scores) {
  const double peak = std::ranges::max(scores);
  CountedVector<double> shares(scores.size());
  std::ranges::transform(scores, shares.begin(), [&](float score) {
    return std::isfinite(score) ? std::exp(score - peak) : 0;
  });
  return shares;
}

/// Nucleus sampling: only the likeliest tokens stay, as few as make up `top_p`.
void keep_nucleus(std::span<float> scores, const Attributes& attributes) {
  const CountedVector<double> shares = shares_of(scores);
  const double bound =
      attributes.real("top_p", 0) * std::accumulate(shares.begin(), shares.end(), 0.0);
  const int64_t least = attributes.flag("custom")
                            ? 1
                            : std::max<int64_t>(attributes.integer("min_tokens_to_keep", 0), 1);
  CountedVector<int64_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t token) { return shares[token]; });
  double before = 0;
  for (int64_t rank = 0; rank < std::ssize(order); ++rank) {
    if (rank >= least && before >= bound) {
      scores[order[rank]] = attributes.real("filter_value", -1e20F);
    }
    before += shares[order[rank]];
  }
}

/// With the generator that ONNX Runtime has on Linux, so that a seed gives the same tokens.
int64_t draw(std::span<const float> scores, std::minstd_rand0& generator) {
  CountedVector<double> totals = shares_of(scores);
  std::partial_sum(totals.begin(), totals.end(), totals.begin());
  const double point = std::uniform_real_distribution<double>()(generator) * totals.back();
  return std::upper_bound(totals.begin(), totals.end() - 1, point) - totals.begin();
}

void search_one_way(Computation& computation, bool samples) {
  const Attributes& attributes = computation.attributes();
  const Prompt prompt = prompt_of(computation, {repetition_penalty}, 1);
  const auto pad = static_cast<std::int32_t>(attributes.required<int64_t>("pad_token_id"));
  Decoder decoder(computation, prompt);
  Rules rules(computation, {repetition_penalty});
  rules.temperature = attributes.real("temperature", 1);
  rules.presence = computation.has(presence_mask) ? &computation.tensor(presence_mask) : nullptr;
  std::minstd_rand0 generator(
      count_setting(computation, seed, "seed", 0, std::numeric_limits<std::int32_t>::max()));
  const int64_t rows = std::ssize(decoder.sequences());
  Integers parents(rows);
  std::iota(parents.begin(), parents.end(), 0);
  std::vector<bool> has_ended(rows);
  Tensor logits;
  for (bool is_first = true; decoder.length() < prompt.max_length &&
                             std::count(has_ended.begin(), has_ended.end(), false) > 0;
       is_first = false) {
    logits = decoder.next_logits();
    Tokens tokens;
    for (int64_t row = 0; row < rows; ++row) {
      const std::span<float> scores =
          logits.values<float>().subspan(row * logits.shape()[1], logits.shape()[1]);
      rules.apply(scores, decoder.sequences()[row], row, is_first);
      if (samples) {
        keep_nucleus(scores, attributes);
      }
      const int64_t token =
          samples ? draw(scores, generator) : std::ranges::max_element(scores) - scores.begin();
      has_ended[row] = has_ended[row] || token == attributes.required<int64_t>("eos_token_id");
      tokens.push_back(has_ended[row] ? pad : static_cast<std::int32_t>(token));
    }
    decoder.append(tokens, parents);
  }
  CountedVector<int64_t> all;
  for (const Tokens& sequence : decoder.sequences()) {
    all.insert(all.end(), sequence.begin(), sequence.end());
    all.resize(round_up(std::ssize(all), prompt.max_length), pad);
  }
  computation.results = {make_tensor(ElementType::int32, {rows, prompt.max_length}, all), logits};
  computation.results.resize(computation.node.outputs.size());
}

void search_types(Inference& inference) {
  inference.set_type(ElementType::int32);
  inference.set_type(ElementType::float32, 1);
}

void import_search(Import& node) {
  attach_model(node, input_count);
}

}  // namespace

constexpr auto greedy_search_table = std::to_array<Operator>({
    {.name = "com.microsoft.GreedySearch",
     .min_inputs = 2,
     .max_inputs = 7,
     .attributes = "decoder encoder init_decoder model_type vocab_size eos_token_id pad_token_id "
                   "decoder_start_token_id no_repeat_ngram_size",
     .import = import_search,
     .types = search_types,
     .compute = [](Computation& computation) { search_one_way(computation, false); }},
    {.name = "com.microsoft.Sampling",
     .min_inputs = 2,
     .max_inputs = input_count,
     .max_outputs = 2,
     .attributes = "decoder encoder init_decoder model_type vocab_size eos_token_id pad_token_id "
                   "decoder_start_token_id no_repeat_ngram_size custom filter_value "
                   "min_tokens_to_keep presence_penalty temperature top_p",
     .import = import_search,
     .types = search_types,
     .compute = [](Computation& computation) { search_one_way(computation, true); }},
});
extern constexpr OperatorTable greedy_search_operators = greedy_search_table;

}  // namespace tenon
