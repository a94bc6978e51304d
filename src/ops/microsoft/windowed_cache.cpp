#include "ops/microsoft/windowed_cache.h"

namespace tenon::cached {
namespace {

/// For each row, `count` positions of an axis from `starts` on. The last one repeats as needed.
View shifted(const Lowering& lowering, const View& view, int64_t axis, const View& starts,
             int64_t count) {
  Recorder& recorder = lowering.recorder;
  const View places =
      recorder.map({starts, recorder.iota(count, axis, 4)}, [&](std::span<const Term> terms) {
        return apply(Opcode::minimum, terms[0] + terms[1],
                     terms[0].constant(static_cast<double>(view.shape[axis] - 1)));
      });
  Shape shape = view.shape;
  shape[0] = starts.shape[0];
  const View rows = broadcast_to(view, shape);
  shape[axis] = count;
  return lowering.call("GatherElements", {rows, broadcast_to(places, shape)}, {{"axis", axis}});
}

}  // namespace

int64_t WindowedCache::evicted(int64_t tokens) const {
  return round_up(std::max<int64_t>(tokens - capacity, 0), capacity - window + 1);
}

Term WindowedCache::evicted(Term tokens) const {
  const Term stride = tokens.constant(static_cast<double>(capacity - window + 1));
  const Term excess =
      apply(Opcode::maximum, tokens + static_cast<double>(-capacity), tokens.constant(0));
  return (excess + stride + -1) / stride * stride;
}

void WindowedCache::finish_staged(Lowering& lowering, CachedAttention& step,
                                  size_t first_scale) const {
  Recorder& recorder = lowering.recorder;
  AttentionOperands& operands = step.operands;
  const auto [after, before] = step.lengths_after_and_before();
  const auto eviction = [&](const View& tokens) {
    return recorder.map({tokens}, [&](std::span<const Term> terms) { return evicted(terms[0]); });
  };
  const View gone = eviction(before);
  const Shape rows = {after.shape[0]};
  const int64_t staged = operands.key.shape[2];
  if (!operands.query_lengths.is_present()) {
    operands.query_lengths = recorder.reshape(lowering.call("Sub", {after, before}), rows);
  }
  operands.key_lengths = recorder.reshape(lowering.call("Sub", {after, gone}), rows);
  step.attention.length_offset = 0;
  if (operands.mask.is_present()) {
    operands.mask = shifted(lowering, operands.mask, 3, gone, staged);
  }
  step.finish(staged, first_scale);
  const View going = lowering.call("Sub", {eviction(after), gone});
  for (const size_t output : {1, 2}) {
    lowering.results[output] = shifted(lowering, lowering.results[output], 2, going, capacity);
  }
}

}  // namespace tenon::cached
