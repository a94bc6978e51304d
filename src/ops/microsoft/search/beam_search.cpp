// BeamSearch and WhisperBeamSearch.

#include <cmath>
#include <numeric>

#include "base/numeric/elements.h"
#include "base/threads/interruption.h"
#include "ops/microsoft/search/rules.h"
#include "primitives/host_kernels.h"

namespace tenon {
namespace {

using namespace search;

enum Input : std::uint8_t {
  beam_count = 3,
  result_count,
  length_penalty,
  repetition_penalty,
  decoder_input = 10,
  logits_processor,
  forced_tokens = 13,
  temperature,
  input_count
};
enum Output : std::uint8_t { sequences_output, totals_output, scores_output };

constexpr int64_t whisper = 2;

/// A prompt's best finished sequences, best first.
class Finished {
 public:
  struct Entry {
    Tokens tokens;
    float score;
  };

  Finished(int64_t capacity, double length_penalty)
      : capacity_(capacity), length_penalty_(length_penalty) {}

  void add(const Tokens& tokens, float total) {
    const float score = score_of(total, std::ssize(tokens));
    entries.insert(
        std::ranges::find_if(entries, [&](const Entry& entry) { return entry.score < score; }),
        {tokens, score});
    entries.resize(std::min<size_t>(entries.size(), capacity_));
  }

  bool is_full() const { return std::ssize(entries) == capacity_; }
  bool would_take(float total, int64_t length) const {
    return entries.back().score < score_of(total, length);
  }

  std::vector<Entry> entries;
  bool is_done = false;

 private:
  float score_of(float total, int64_t length) const {
    return static_cast<float>(total / std::pow(static_cast<double>(length), length_penalty_));
  }

  int64_t capacity_;
  double length_penalty_;
};

void take_log_softmax(std::span<float> scores, const HostKernels& kernels) {
  const float peak = std::ranges::max(scores);
  CountedVector<double> shares(scores.size());
  std::ranges::transform(scores, shares.begin(), [&](float score) { return score - peak; });
  kernels.exponentiate(shares);
  const auto logarithm =
      static_cast<float>(std::log(std::accumulate(shares.begin(), shares.end(), 0.0)));
  std::ranges::transform(scores, scores.begin(),
                         [&](float score) { return score - peak - logarithm; });
}

/// The places of the `count` highest scores, highest first, and the earlier of two equal ones.
Integers best_places(std::span<const float> scores, int64_t count) {
  Integers best;
  for (int64_t place = 0; place < std::ssize(scores); ++place) {
    if (std::ssize(best) < count || scores[place] > scores[best.back()]) {
      best.insert(
          std::ranges::find_if(best, [&](int64_t other) { return scores[other] < scores[place]; }),
          place);
      best.resize(std::min<size_t>(best.size(), count));
    }
  }
  return best;
}

class BeamSearch {
 public:
  BeamSearch(Computation& computation, const Prompt& prompt)
      : computation_(computation),
        beams_(prompt.beams),
        max_length_(prompt.max_length),
        pad_(static_cast<std::int32_t>(computation.attributes().required<int64_t>("pad_token_id"))),
        decoder_(computation, prompt),
        first_length_(decoder_.length()),
        rules_(computation, {repetition_penalty}),
        // All beams start alike, so only the first may go on.
        totals_(decoder_.sequences().size(), -1e9F),
        finished_(totals_.size() / beams_, {beams_, setting(computation, length_penalty, 1)}) {
    for (size_t row = 0; row < totals_.size(); row += beams_) {
      totals_[row] = 0;
    }
    rules_.temperature = static_cast<float>(setting(computation, temperature, 1));
    rules_.orders_timestamps = computation.attributes().integer("model_type", 0) == whisper &&
                               setting(computation, logits_processor, 0) == 1;
  }

  void run() {
    const int64_t count =
        count_setting(computation_, result_count, "num_return_sequences", 1, beams_);
    while (decoder_.length() < max_length_ && !std::ranges::all_of(finished_, &Finished::is_done)) {
      step();
    }
    CountedVector<int64_t> tokens;
    std::vector<double> scores;
    for (size_t prompt = 0; prompt < finished_.size(); ++prompt) {
      Finished& own = finished_[prompt];
      for (size_t row = prompt * beams_; !own.is_done && row < (prompt + 1) * beams_; ++row) {
        own.add(decoder_.sequences()[row], totals_[row]);
      }
      for (const Finished::Entry& entry : std::span(own.entries).first(count)) {
        tokens.insert(tokens.end(), entry.tokens.begin(), entry.tokens.end());
        tokens.resize(round_up(std::ssize(tokens), max_length_), pad_);
        scores.push_back(entry.score);
      }
    }
    const int64_t batch = std::ssize(finished_);
    const size_t outputs = computation_.node.outputs.size();
    computation_.results = {make_tensor(ElementType::int32, {batch, count, max_length_}, tokens)};
    if (outputs > totals_output) {
      computation_.results.emplace_back(
          make_tensor(computation_.output_type(totals_output), {batch, count}, scores));
    }
    if (outputs > scores_output) {
      const Shape shape = {max_length_ - first_length_, batch, beams_, vocabulary_};
      all_scores_.resize(element_count(shape));
      computation_.results.emplace_back(
          make_tensor(computation_.output_type(scores_output), shape, all_scores_));
    }
  }

 private:
  void step() {
    Tensor logits = decoder_.next_logits();
    vocabulary_ = logits.shape()[1];
    if (vocabulary_ < 2) {
      reject("its vocabulary needs two tokens or more");
    }
    const std::span<float> all = logits.values<float>();
    for (int64_t row = 0; row < std::ssize(totals_); ++row) {
      const std::span<float> scores = all.subspan(row * vocabulary_, vocabulary_);
      take_log_softmax(scores, *computation_.kernels);
      rules_.apply(scores, decoder_.sequences()[row], row / beams_,
                   decoder_.length() == first_length_);
      std::ranges::transform(scores, scores.begin(),
                             [&](float score) { return score + totals_[row]; });
    }
    if (computation_.node.outputs.size() > scores_output) {
      all_scores_.insert(all_scores_.end(), all.begin(), all.end());
    }
    tokens_.clear();
    parents_.clear();
    totals_.clear();
    leading_scores_.clear();
    for (int64_t prompt = 0; prompt < std::ssize(finished_); ++prompt) {
      choose(prompt, all.subspan(prompt * beams_ * vocabulary_, beams_ * vocabulary_));
    }
    decoder_.append(tokens_, parents_);
  }

  /// Of twice as many candidates as beams, at most half can be the end of their sequence.
  void choose(int64_t prompt, std::span<const float> scores) {
    Interruption::check();
    const Attributes& attributes = computation_.attributes();
    Finished& own = finished_[prompt];
    const size_t end = (prompt + 1) * beams_;
    const Integers best = best_places(scores, 2 * beams_);
    for (const int64_t place : best) {
      leading_scores_.push_back(scores[place]);
    }
    for (int64_t rank = 0; !own.is_done && rank < std::ssize(best) && tokens_.size() < end;
         ++rank) {
      const int64_t parent = prompt * beams_ + best[rank] / vocabulary_;
      const auto token = static_cast<std::int32_t>(best[rank] % vocabulary_);
      if (token != attributes.required<int64_t>("eos_token_id")) {
        tokens_.push_back(token);
        parents_.push_back(parent);
        totals_.push_back(scores[best[rank]]);
      } else if (rank < beams_) {
        own.add(decoder_.sequences()[parent], scores[best[rank]]);
      }
    }
    tokens_.resize(end, pad_);
    parents_.resize(end);
    totals_.resize(end);
    // ONNX Runtime judges by these, although past the first prompt some are its neighbours'.
    const float hope =
        std::ranges::max(std::span(leading_scores_).subspan(prompt * beams_, 2 * beams_));
    own.is_done = own.is_done || (own.is_full() && (attributes.flag("early_stopping") ||
                                                    !own.would_take(hope, decoder_.length())));
  }

  Computation& computation_;
  int64_t beams_;
  int64_t max_length_;
  std::int32_t pad_;
  Decoder decoder_;
  int64_t first_length_;
  Rules rules_;
  /// For each row: its log-probability so far, its next token, and the row that it goes on from.
  std::vector<float> totals_;
  Tokens tokens_;
  Integers parents_;
  /// Of each prompt's candidates in this step.
  std::vector<float> leading_scores_;
  std::vector<Finished> finished_;
  int64_t vocabulary_ = 0;
  CountedVector<double> all_scores_;
};

void import_search(Import& node) {
  if (node.outputs_read > scores_output + 1 || node.input(forced_tokens) != nullptr) {
    fail(ErrorCode::not_implemented,
         "cross_qk, non_speech_probs and extra_decoding_ids are not supported");
  }
  node.output_count = std::max<size_t>(node.outputs_read, 1);
  attach_model(node, input_count);
}

void import_whisper(Import& node) {
  node.attributes.set("model_type", whisper);
  import_search(node);
}

void search_types(Inference& inference) {
  const ElementType real =
      inference.has(length_penalty) ? inference.input(length_penalty).type : ElementType::float32;
  inference.set_type(ElementType::int32);
  inference.set_type(real, totals_output);
  inference.set_type(real, scores_output);
}

void compute_search(Computation& computation) {
  constexpr int64_t most_beams = 1 << 10;
  Prompt prompt = prompt_of(computation, {repetition_penalty},
                            count_setting(computation, beam_count, "num_beams", 1, most_beams));
  if (computation.has(decoder_input) &&
      computation.attributes().integer("model_type", 0) == whisper) {
    prompt.decoder_input = &computation.tensor(decoder_input);
    if (prompt.decoder_input->shape().empty() ||
        prompt.decoder_input->shape()[0] != prompt.input.shape()[0]) {
      reject("decoder_input_ids is {}, and needs a row for each prompt",
             prompt.decoder_input->description());
    }
  }
  BeamSearch(computation, prompt).run();
}

}  // namespace

constexpr auto beam_search_table = std::to_array<Operator>({
    {.name = "com.microsoft.BeamSearch",
     .min_inputs = 2,
     .max_inputs = 12,
     .max_outputs = 3,
     .attributes = "decoder encoder init_decoder model_type vocab_size eos_token_id pad_token_id "
                   "decoder_start_token_id no_repeat_ngram_size early_stopping",
     .import = import_search,
     .types = search_types,
     .compute = compute_search},
    {.name = "com.microsoft.WhisperBeamSearch",
     .min_inputs = 2,
     .max_inputs = input_count,
     .max_outputs = 5,
     .attributes = "decoder encoder init_decoder model_type vocab_size eos_token_id pad_token_id "
                   "decoder_start_token_id no_repeat_ngram_size early_stopping "
                   "decoder_output_cross_qk no_speech_token_id translate_token_id "
                   "transcribe_token_id start_of_lm_token_id no_timestamps_token_id "
                   "beginning_timestamp_token_id",
     .import = import_whisper,
     .types = search_types,
     .compute = compute_search},
});
extern constexpr OperatorTable beam_search_operators = beam_search_table;

}  // namespace tenon
