// KeptTokens and TakeTokens, with which a rewrite leaves out the padding of a batch.
//
// KeptTokens takes a list of batch sizes and one of lengths, then the masks of attentions, and then
// the weights of sums over tokens.

#include "ops/attention/kept_tokens.h"

#include "base/numeric/elements.h"
#include "base/threads/interruption.h"
#include "ops/framework/computation.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

constexpr ElementType int64 = ElementType::int64;
constexpr size_t first_mask = 2;

// Beside an open key, the weight of a hidden one is exactly 0.
constexpr float hidden_from = -1e30F;
constexpr float open_from = -1e20F;

using Flags = std::span<std::uint8_t>;

/// 0 unless they are all equal.
int64_t common_size(const Tensor& sizes) {
  const auto [least, most] = std::ranges::minmax(sizes.values<int64_t>());
  return least == most ? least : 0;
}

std::span<const float> rows_of(const Tensor& mask, int64_t sequence) {
  const int64_t count = mask.size() / mask.shape()[0];
  return mask.values<float>().subspan(sequence * count, count);
}

void keep_seen_keys(std::span<const float> mask, Flags kept) {
  InterruptionPoll poll;
  for (; !mask.empty() && std::ranges::count(kept, 0) > 0; mask = mask.subspan(kept.size())) {
    poll.count(std::ssize(kept));
    for (size_t key = 0; key < kept.size(); ++key) {
      kept[key] |= mask[key] <= hidden_from ? 0 : 1;
    }
  }
}

/// A query with no open key spreads its weight over the hidden ones.
bool has_blind_query(std::span<const float> mask, int64_t queries, Flags kept) {
  const auto is_open = [](float value) { return value > open_from; };
  for (int64_t row = 0; !mask.empty(); ++row, mask = mask.subspan(kept.size())) {
    if ((queries == 1 || kept[row % queries] != 0) &&
        std::ranges::none_of(mask.first(kept.size()), is_open)) {
      return true;
    }
  }
  return false;
}

void keep_weighed(const Tensor& weights, int64_t sequence, Flags kept) {
  CountedVector<double> row(weights.shape()[2]);
  for (int64_t token = 0; token < std::ssize(kept); ++token) {
    const Run run{(sequence * std::ssize(kept) + token) * std::ssize(row), std::ssize(row)};
    load_elements(weights.type(), weights.data(), run, row.data());
    kept[token] |= std::ranges::count(row, 0.0) == run.count ? 0 : 1;
  }
}

void mark_sequence(const Computation& computation, int64_t sequence, Flags seen, Flags kept) {
  const Attributes& attributes = computation.attributes();
  const size_t masks_end = first_mask + attributes.required<int64_t>("masks");
  const auto at_most = [&](std::string_view name) {
    return std::min<int64_t>(attributes.required<int64_t>(name), std::ssize(kept));
  };
  std::ranges::fill(seen, 0);
  for (size_t input = first_mask; input < masks_end; ++input) {
    keep_seen_keys(rows_of(computation.tensor(input), sequence), seen);
  }
  std::ranges::copy(seen, kept.begin());
  std::ranges::fill(kept.first(at_most("first_read")), 1);
  std::ranges::fill(kept.last(at_most("last_read")), 1);
  for (size_t input = masks_end; input < computation.inputs.size(); ++input) {
    keep_weighed(computation.tensor(input), sequence, kept);
  }
  bool keeps_all = std::ranges::count(kept, 1) == 0;
  for (size_t input = first_mask; input < masks_end; ++input) {
    const Tensor& mask = computation.tensor(input);
    // The attention itself reports a mask that does not fit.
    const int64_t queries = mask.shape()[2];
    keeps_all = keeps_all || (queries != 1 && queries != std::ssize(kept)) ||
                has_blind_query(rows_of(mask, sequence), queries, kept);
  }
  if (keeps_all) {
    std::ranges::fill(kept, 1);
  }
}

void choose_tokens(Computation& computation) {
  const int64_t length = common_size(computation.tensor(1));
  const int64_t batch = length == 0 ? 0 : common_size(computation.tensor(0));
  CountedVector<std::uint8_t> kept(checked_multiply(batch, length));
  Tensor is_seen = batch == 0 ? Tensor::from<bool>({1, 1, 1}, {true})
                              : Tensor(ElementType::boolean, {batch, length, 1});
  const Flags seen(static_cast<std::uint8_t*>(is_seen.data()), kept.size());
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    mark_sequence(computation, sequence, seen.subspan(sequence * length, length),
                  Flags(kept).subspan(sequence * length, length));
  }
  const int64_t count = std::ranges::count(kept, 1);
  // Packing and unpacking cost about as much as a twentieth of the tokens.
  if (count >= std::ssize(kept) - std::ssize(kept) / 12) {
    computation.results = {Tensor(int64, {0, 0}), Tensor(int64, {0, 0}), Tensor(int64, {0}),
                           is_seen};
    return;
  }
  Tensor rows(int64, {1, count});
  Tensor places(int64, {batch, length});
  Tensor lengths(int64, {batch});
  int64_t next = 0;
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    const int64_t first = next;
    for (int64_t token = sequence * length; token < (sequence + 1) * length; ++token) {
      places.values<int64_t>()[token] = kept[token] != 0 ? next : first;
      if (kept[token] != 0) {
        rows.values<int64_t>()[next++] = token;
        lengths.values<int64_t>()[sequence] = token % length + 1;
      }
    }
  }
  computation.results = {rows, places, lengths, is_seen};
}

void kept_shapes(Inference& inference) {
  inference.set_shape({Dim::unknown_size(), Dim::unknown_size()}, KeptTokens::rows);
  inference.set_shape({Dim::unknown_size(), Dim::unknown_size()}, KeptTokens::places);
  inference.set_shape({Dim::unknown_size()}, KeptTokens::lengths);
  inference.set_shape({Dim::unknown_size(), Dim::unknown_size(), 1}, KeptTokens::is_seen);
  inference.outputs[KeptTokens::is_seen].type = ElementType::boolean;
}

/// TakeTokens gathers rows of [batch, tokens, channels]. With no indices, it gives them all.
void taken_shape(Inference& inference) {
  const Dims& indices = inference.shape(1);
  Dims shape = inference.shape(0);
  if (product(indices) != 0) {
    std::ranges::copy(indices, shape.begin());
  }
  inference.set_shape(std::move(shape));
}

void lower_take(Lowering& lowering) {
  const View x = lowering.input(0);
  if (product(lowering.facts.shape(1)) == 0) {
    lowering.results = {x};
    return;
  }
  const View rows = lowering.recorder.reshape(x, {x.shape[0] * x.shape[1], x.shape[2]});
  lowering.results = {lowering.call("Gather", {rows, lowering.input(1)})};
}

}  // namespace

constexpr auto kept_tokens_table = std::to_array<Operator>({
    {.name = "KeptTokens",
     .internal = true,
     .traits = {.host_reason = shape_from_data},
     .shape = kept_shapes,
     .compute = choose_tokens},
    {.name = "TakeTokens", .internal = true, .shape = taken_shape, .lower = lower_take},
});
extern constexpr OperatorTable kept_tokens_operators = kept_tokens_table;

}  // namespace tenon
