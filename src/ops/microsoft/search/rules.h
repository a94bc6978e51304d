#pragma once

// What a search does to the scores of a row's next token before it chooses.

#include "ops/microsoft/search/decoder.h"

namespace tenon::search {

/// Where an operator has the inputs that all three share. They start with input_ids, max_length and
/// min_length.
struct Inputs {
  size_t repetition_penalty;

  size_t vocabulary_mask() const { return repetition_penalty + 1; }
  size_t first_mask() const { return repetition_penalty + 2; }
  size_t attention_mask() const { return repetition_penalty + 3; }
};

/// An input of one number, which may be left out.
double setting(const Computation& computation, size_t input, double fallback);
/// The same for one that must be from `least` to `most`.
int64_t count_setting(const Computation& computation, size_t input, std::string_view name,
                      int64_t least, int64_t most);

Prompt prompt_of(const Computation& computation, Inputs inputs, int64_t beams);

/// Visits the tokens that would end an n-gram for the second time.
template <typename Token>
void for_each_repeating_token(std::span<const Token> sequence, int64_t size,
                              FunctionRef<void(int64_t)> visit) {
  for (int64_t start = 0; size > 0 && size <= std::ssize(sequence) - start; ++start) {
    if (std::ranges::equal(sequence.subspan(start, size - 1), sequence.last(size - 1))) {
      visit(sequence[start + size - 1]);
    }
  }
}

struct Rules {
  Rules(const Computation& computation, Inputs inputs);

  void apply(std::span<float> scores, const Tokens& sequence, int64_t prompt, bool is_first) const;

  const Attributes& attributes;
  float repetition_penalty;
  int64_t min_length;
  /// [vocabulary] and [prompts, vocabulary]; 0 forbids a token. Either may be null.
  const Tensor* vocabulary_mask;
  const Tensor* first_mask;
  /// [prompts, vocabulary]: how often to take the presence penalty off.
  const Tensor* presence = nullptr;
  float temperature = 1;
  /// Whisper's timestamps come in pairs, and never go back.
  bool orders_timestamps = false;
};

}  // namespace tenon::search
