#pragma once

// The language model inside BeamSearch and its kin. It is the subgraph `decoder`, perhaps with an
// `encoder` or an `init_decoder` that runs first. Their inputs are told apart by their names.

#include <map>

#include "base/memory/memory_budget.h"
#include "ops/framework/subgraph.h"

namespace tenon::search {

using Tokens = std::vector<std::int32_t>;

/// Attaches the node's subgraphs. The values that they read from outside follow `input_count`
/// inputs.
void attach_model(Import& node, size_t input_count);

/// What the node was given. The last two may be null.
struct Prompt {
  const Tensor& input;
  const Tensor* attention_mask;
  const Tensor* decoder_input;
  int64_t beams;
  int64_t max_length;
};

/// A row is one beam of one prompt.
class Decoder {
 public:
  Decoder(const Computation& computation, const Prompt& prompt);

  /// Each row's tokens so far.
  const std::vector<Tokens>& sequences() const { return sequences_; }
  int64_t length() const { return std::ssize(sequences_[0]); }

  /// Runs the model, and gives the logits of each row's next token, as float32 [rows, vocabulary].
  Tensor next_logits();
  /// Row i goes on from row parents[i], with tokens[i].
  void append(const Tokens& tokens, const Integers& parents);

 private:
  void start_decoder_only(const Prompt& prompt);
  void start_with_encoder(const Prompt& prompt);
  std::vector<Datum> run(size_t subgraph) const;
  Tensor unseen_tokens(const Fact& declared) const;
  void take_self_pasts(std::span<const Datum> presents);

  const Computation& computation_;
  /// For the lists of tokens, here and in the search.
  Reservation lists_;
  int64_t beams_;
  int64_t max_length_;
  std::vector<Tokens> sequences_;
  /// How many tokens of each row the pasts cover.
  int64_t seen_ = 0;
  /// For a model with no encoder: each row's mask, and the positions of its tokens.
  std::vector<Tokens> masks_;
  std::vector<Tokens> positions_;
  Tokens next_positions_;
  /// The inputs that stay the same.
  std::map<std::string, Tensor, std::less<>> fixed_;
  std::vector<Tensor> self_pasts_;
  std::vector<Tensor> cross_pasts_;
  /// From an encoder that also takes the first step.
  std::optional<Tensor> first_logits_;
};

}  // namespace tenon::search
