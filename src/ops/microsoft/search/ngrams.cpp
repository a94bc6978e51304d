// NGramRepeatBlock and BifurcationDetector, for searches that a model spells out in a Loop.

#include "base/numeric/elements.h"
#include "base/threads/interruption.h"
#include "ops/framework/expectations.h"
#include "ops/framework/pieces.h"
#include "ops/microsoft/search/rules.h"

namespace tenon {
namespace {

void block_shape(Inference& inference) {
  expect_rank(inference, 0, "input_ids", 2);
  expect_shape(inference, 1, "the scores", {inference.shape(0)[0], any_size()});
  inference.set_shape(inference.shape(1));
}

void block_repeats(Computation& computation) {
  const std::span<const int64_t> ids = computation.tensor(0).values<int64_t>();
  const int64_t length = computation.tensor(0).shape()[1];
  const int64_t size = positive_attribute(computation.attributes(), "ngram_size");
  Tensor scores = computation.tensor(1).clone();
  const int64_t vocabulary = scores.shape()[1];
  InterruptionPoll poll;
  for (int64_t row = 0; row < scores.shape()[0]; ++row) {
    poll.count(length + 1);
    search::for_each_repeating_token(ids.subspan(row * length, length), size, [&](int64_t token) {
      if (token < 0 || token >= vocabulary) {
        fail_index(token, vocabulary);
      }
      scores.values<float>()[row * vocabulary + token] = -std::numeric_limits<float>::infinity();
    });
  }
  computation.results = {scores};
}

enum Input : std::uint8_t { source, current, last_match, predicted };

void bifurcation_shape(Inference& inference) {
  for (const Input input : {source, current, predicted}) {
    expect_rank(inference, input, "a list of tokens", 1);
  }
  inference.set_shape({any_size()});
  inference.set_shape(inference.shape(last_match), 1);
}

/// Where the source goes on after the one place that holds the last n-gram of `tokens`, or -1.
int64_t find_suffix(std::span<const int64_t> text, std::span<const int64_t> tokens,
                    const Attributes& attributes) {
  const int64_t longest =
      std::min<int64_t>(attributes.integer("max_ngram_size", 3), std::ssize(tokens));
  int64_t match = -1;
  for (int64_t size = positive_attribute(attributes, "min_ngram_size", 1); size <= longest;
       ++size) {
    Interruption::check();
    const auto found = std::ranges::search(text, tokens.last(size));
    if (found.empty() || found.end() == text.end()) {
      return found.empty() ? match : std::ssize(text);
    }
    const bool is_unique =
        std::ranges::search(std::span(found.begin() + 1, text.end()), tokens.last(size)).empty();
    match = is_unique ? found.end() - text.begin() : -1;
  }
  return match;
}

/// The predicted tokens are taken up to the first that leaves the source.
void detect_bifurcation(Computation& computation) {
  const std::span<const int64_t> text = computation.tensor(source).values<int64_t>();
  CountedVector<int64_t> tokens = counted_elements_of<int64_t>(computation.tensor(current));
  const int64_t start = only_element(computation.tensor(last_match), "prev_suffix_match_idx");
  if (computation.has(predicted)) {
    const std::span<const int64_t> guess = computation.tensor(predicted).values<int64_t>();
    if (start < 0 || start > std::ssize(text) ||
        std::ssize(guess) != std::ssize(text) + 1 - start) {
      reject("{} predicted tokens do not follow from place {} of {} in the source", guess.size(),
             start, text.size());
    }
    tokens.insert(tokens.end(), guess.begin(),
                  std::ranges::mismatch(guess, text.subspan(start)).in1 + 1);
  }
  const Integers match = {find_suffix(text, tokens, computation.attributes())};
  computation.results = {make_tensor(ElementType::int64, {std::ssize(tokens)}, tokens),
                         Tensor::from(computation.tensor(last_match).shape(), match)};
  computation.results.resize(computation.node.outputs.size());
}

}  // namespace

constexpr auto ngrams_table = std::to_array<Operator>({
    {.name = "com.microsoft.NGramRepeatBlock",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "ngram_size",
     .type = [](const Inference&) { return ElementType::float32; },
     .shape = block_shape,
     .compute = block_repeats},
    {.name = "com.microsoft.BifurcationDetector",
     .min_inputs = 3,
     .max_inputs = 4,
     .max_outputs = 2,
     .attributes = "max_ngram_size min_ngram_size",
     .type = common_type,
     .shape = bifurcation_shape,
     .compute = detect_bifurcation},
});
extern constexpr OperatorTable ngrams_operators = ngrams_table;

}  // namespace tenon
