#include "ops/microsoft/ragged.h"

namespace tenon {

View SequenceBatch::tokens_of(Recorder& recorder, const View& packed) const {
  if (!packed.is_present()) {
    return packed;
  }
  Shape shape = packed.shape;
  shape[0] = length;
  shape.insert(shape.begin(), count);
  return recorder.reshape(slice(packed, 0, first_token, count * length), shape);
}

View SequenceBatch::rows_of(const View& by_sequence) const {
  return by_sequence.is_present() ? slice(by_sequence, 0, first_sequence, count) : by_sequence;
}

std::vector<SequenceBatch> batches_of(const Integers& offsets, int64_t tokens) {
  if (offsets.size() < 2 || offsets[0] != 0 || offsets.back() != tokens ||
      !std::ranges::is_sorted(offsets)) {
    reject("the offsets of its sequences must rise from 0 to its {} tokens", tokens);
  }
  std::vector<SequenceBatch> batches;
  for (int64_t sequence = 0; sequence + 1 < std::ssize(offsets); ++sequence) {
    const int64_t length = offsets[sequence + 1] - offsets[sequence];
    if (batches.empty() || batches.back().length != length) {
      batches.push_back({sequence, 0, offsets[sequence], length});
    }
    ++batches.back().count;
  }
  return batches;
}

View pack_tokens(Recorder& recorder, const View& batch) {
  Shape shape(batch.shape.begin() + 1, batch.shape.end());
  shape[0] *= batch.shape[0];
  return recorder.reshape(batch, shape);
}

View join_batches(const Lowering& lowering, const std::vector<View>& parts) {
  return parts.size() == 1
             ? parts[0]
             : lowering.call("Concat", {parts.begin(), parts.end()}, {{"axis", int64_t{0}}});
}

View first_tokens(const Lowering& lowering, const View& batch, int64_t count) {
  const int64_t kept = std::min(count, batch.shape[1]);
  return lowering.call("Pad", {slice(batch, 1, 0, kept), Integers{0, 0, 0, 0, count - kept, 0}});
}

}  // namespace tenon
