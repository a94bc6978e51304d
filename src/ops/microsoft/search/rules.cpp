#include "ops/microsoft/search/rules.h"

#include <cmath>
#include <set>

#include "base/numeric/elements.h"
#include "base/threads/interruption.h"

namespace tenon::search {
namespace {

constexpr float forbidden = std::numeric_limits<float>::lowest();

const Tensor* if_given(const Computation& computation, size_t input) {
  return computation.has(input) ? &computation.tensor(input) : nullptr;
}

/// The tokens from `first` up to `end`, as far as the vocabulary has them.
void forbid(std::span<float> scores, int64_t first, int64_t end) {
  for (int64_t token = std::max<int64_t>(first, 0);
       token < std::min<int64_t>(end, std::ssize(scores)); ++token) {
    scores[token] = forbidden;
  }
}

void forbid(std::span<float> scores, int64_t token) {
  if (token >= 0 && token < std::ssize(scores)) {
    scores[token] = forbidden;
  }
}

std::span<const std::int32_t> row_of(const Tensor& table, int64_t row, int64_t vocabulary) {
  if (table.shape().empty() || table.shape().back() != vocabulary ||
      table.size() <= row * vocabulary) {
    reject("the mask {} does not cover a vocabulary of {} for each prompt", table.description(),
           vocabulary);
  }
  return table.values<std::int32_t>().subspan(row * vocabulary, vocabulary);
}

void apply_mask(std::span<float> scores, const Tensor* masks, int64_t row) {
  if (masks != nullptr) {
    std::ranges::transform(scores, row_of(*masks, row, std::ssize(scores)), scores.begin(),
                           [](float score, int flag) { return flag == 0 ? forbidden : score; });
  }
}

/// Text is forbidden if all the timestamps together are likelier than any token of it.
void prefer_timestamps(std::span<float> scores, int64_t first_stamp) {
  const std::span<float> stamps = scores.subspan(first_stamp);
  const float peak = std::ranges::max(stamps);
  float total = 0;
  for (const float score : stamps) {
    total += score > forbidden ? std::exp(score - peak) : 0;
  }
  if (total > 0 && std::log(total) + peak > std::ranges::max(scores.first(first_stamp))) {
    forbid(scores, 0, first_stamp);
  }
}

void order_timestamps(std::span<float> scores, const Tokens& sequence,
                      const Attributes& attributes) {
  // A segment starts within a second.
  constexpr int64_t most_first_stamps = 51;
  const auto token = [&](const char* name) {
    return attributes.integer(std::string(name) + "_token_id", -1);
  };
  const int64_t first_stamp = token("beginning_timestamp");
  if (first_stamp < 1 || first_stamp >= std::ssize(scores)) {
    reject("beginning_timestamp_token_id is {}, and must be in its vocabulary", first_stamp);
  }
  const auto is_stamp = [&](int64_t each) { return each >= first_stamp; };
  const bool has_begun = std::any_of(sequence.begin(), sequence.end() - 1, is_stamp);
  forbid(scores, token("no_timestamps"));
  forbid(scores, token("start_of_lm"));
  if (has_begun) {
    for (const char* name : {"decoder_start", "translate", "transcribe"}) {
      forbid(scores, token(name));
    }
  } else {
    forbid(scores, first_stamp + most_first_stamps, std::ssize(scores));
  }
  const bool is_open = is_stamp(sequence.back()) && has_begun && !is_stamp(sequence.rbegin()[1]);
  if (is_open) {
    forbid(scores, 0, token("eos"));
  } else if (is_stamp(sequence.back())) {
    forbid(scores, first_stamp, std::ssize(scores));
  }
  if (const auto last = std::find_if(sequence.rbegin(), sequence.rend(), is_stamp);
      last != sequence.rend()) {
    forbid(scores, first_stamp, int64_t{*last} + (is_open ? 0 : 1));
  }
  prefer_timestamps(scores, first_stamp);
}

}  // namespace

double setting(const Computation& computation, size_t input, double fallback) {
  if (!computation.has(input)) {
    return fallback;
  }
  if (computation.tensor(input).size() != 1) {
    reject("input {} must hold one number, and is {}", input,
           computation.tensor(input).description());
  }
  return elements_of<double>(computation.tensor(input))[0];
}

int64_t count_setting(const Computation& computation, size_t input, std::string_view name,
                      int64_t least, int64_t most) {
  const double count = setting(computation, input, static_cast<double>(least));
  if (std::isnan(count) || count < static_cast<double>(least) ||
      count > static_cast<double>(most)) {
    reject("{} is {}; it must be from {} to {}", name, count, least, most);
  }
  return static_cast<int64_t>(count);
}

Prompt prompt_of(const Computation& computation, Inputs inputs, int64_t beams) {
  constexpr int64_t longest = 1 << 20;
  const Tensor& input = computation.tensor(0);
  const Tensor* mask = if_given(computation, inputs.attention_mask());
  if (input.shape().size() < 2 || input.size() == 0 ||
      (mask != nullptr && mask->shape() != input.shape())) {
    reject("input_ids is {}; it must hold a batch of prompts, and any mask must have its shape",
           input.description());
  }
  return {input, mask, nullptr, beams, count_setting(computation, 1, "max_length", 1, longest)};
}

Rules::Rules(const Computation& computation, Inputs inputs)
    : attributes(computation.attributes()),
      repetition_penalty(static_cast<float>(setting(computation, inputs.repetition_penalty, 1))),
      min_length(
          count_setting(computation, 2, "min_length", 0, std::numeric_limits<std::int32_t>::max())),
      vocabulary_mask(if_given(computation, inputs.vocabulary_mask())),
      first_mask(if_given(computation, inputs.first_mask())) {}

void Rules::apply(std::span<float> scores, const Tokens& sequence, int64_t prompt,
                  bool is_first) const {
  Interruption::check();
  for (const int64_t token : std::set(sequence.begin(), sequence.end())) {
    if (token >= 0 && token < std::ssize(scores)) {
      float& score = scores[token];
      score = score < 0 ? score * repetition_penalty : score / repetition_penalty;
    }
  }
  for_each_repeating_token(std::span(sequence), attributes.integer("no_repeat_ngram_size", 0),
                           [&](int64_t token) { forbid(scores, token); });
  apply_mask(scores, vocabulary_mask, 0);
  apply_mask(scores, is_first ? first_mask : nullptr, prompt);
  if (std::ssize(sequence) < min_length) {
    forbid(scores, attributes.required<int64_t>("eos_token_id"));
  }
  if (temperature > 0 && temperature != 1) {
    std::ranges::transform(scores, scores.begin(),
                           [&](float score) { return score / temperature; });
  }
  if (presence != nullptr) {
    const float penalty = attributes.real("presence_penalty", 0);
    std::ranges::transform(
        scores, row_of(*presence, prompt, std::ssize(scores)), scores.begin(),
        [&](float score, int count) { return score - static_cast<float>(count) * penalty; });
  }
  if (orders_timestamps) {
    order_timestamps(scores, sequence, attributes);
  }
}

}  // namespace tenon::search
