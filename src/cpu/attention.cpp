// Attention, one head at a time. A task packs the head's keys and values once, then takes its
// queries in blocks: scores, softmax and the weighted sum of a block all happen in the cache, and
// the whole score matrix never exists.

#include "cpu/packing.h"
#include "cpu/steps.h"

namespace tenon::cpu {
namespace {

constexpr int64_t block_queries = 24;

class AttentionStep {
 public:
  AttentionStep(const Machine& machine, const Attention& attention, const Operation& operation)
      : kernels_(machine.kernels),
        attention_(attention),
        operation_(operation),
        heads_(operation.output().shape[0] * operation.output().shape[1]),
        queries_(operation.output().shape[2]),
        keys_(operation.inputs[1].shape[2]),
        depth_(operation.inputs[1].shape[3]),
        value_depth_(operation.output().shape[3]),
        score_stride_(round_up(keys_, 16) + 16) {
    const double per_score =
        static_cast<double>(depth_ + value_depth_ + 32) / static_cast<double>(kernels_.lanes);
    threads_ = machine.threads_for(static_cast<double>(heads_ * (queries_ + 8)) *
                                   static_cast<double>(keys_) * per_score);
    // With few heads, several tasks share one, and each packs it for itself.
    parts_ = threads_ == 1 ? 1
                           : std::min(ceil_div(int64_t{3} * threads_, heads_),
                                      ceil_div(queries_, 2 * block_queries));
    packed_keys_ = scratch_.take(packed_floats(kernels_, depth_, keys_), threads_);
    packed_values_ = scratch_.take(packed_floats(kernels_, keys_, value_depth_), threads_);
    scores_ = scratch_.take(block_queries * score_stride_, threads_);
  }

  int64_t scratch_bytes() const { return scratch_.bytes(); }

  void operator()(const Launch& launch) const {
    parallel_for(threads_, heads_ * parts_, [&](int64_t task, int slot) {
      const int64_t head = task / parts_;
      const int64_t part = task % parts_;
      pack_matrix(kernels_,
                  {row_of(launch, 1, head, 0), depth_, keys_, 1, operation_.inputs[1].strides[2]},
                  packed_keys_.in(launch, slot));
      pack_matrix(
          kernels_,
          {row_of(launch, 2, head, 0), keys_, value_depth_, operation_.inputs[2].strides[2], 1},
          packed_values_.in(launch, slot));
      const int64_t end = queries_ * (part + 1) / parts_;
      for (int64_t first = queries_ * part / parts_; first < end; first += block_queries) {
        attend(launch, slot, head, first, std::min(block_queries, end - first));
      }
    });
  }

 private:
  const float* row_of(const Launch& launch, size_t input, int64_t head, int64_t row) const {
    const Layout& layout = operation_.inputs[input];
    return launch.addresses.input<float>(input) + layout.offset_at(head, 2) +
           row * layout.strides[2];
  }

  void multiply(Block<const float> left, int64_t count, int64_t depth, const float* packed,
                int64_t columns, Block<float> output) const {
    std::array<const float*, block_queries> rows{};
    for (int64_t row = 0; row < count; ++row) {
      rows[row] = left.data + row * left.stride;
    }
    const Segment whole{0, depth};
    for (int64_t column = 0; column < columns; column += kernels_.panel_columns) {
      kernels_.multiply_panel({.rows = std::span(rows).first(count),
                               .segments = {&whole, 1},
                               .panel = packed + column * depth,
                               .columns = std::min(kernels_.panel_columns, columns - column),
                               .output = {output.data + column, output.stride}});
    }
  }

  void attend(const Launch& launch, int slot, int64_t head, int64_t first, int64_t count) const {
    float* scores = scores_.in(launch, slot);
    // The padding of the last panel is zeros, and the scores have room for what it gives.
    multiply({row_of(launch, 0, head, first), operation_.inputs[0].strides[2]}, count, depth_,
             packed_keys_.in(launch, slot), round_up(keys_, kernels_.lanes),
             {scores, score_stride_});
    const Layout& mask = operation_.inputs[3];
    const float* first_mask = mask.is_present() ? row_of(launch, 3, head, first) : nullptr;
    for (int64_t row = 0; row < count; ++row) {
      float* weights = scores + row * score_stride_;
      const float* row_mask = first_mask == nullptr ? nullptr : first_mask + row * mask.strides[2];
      if (!kernels_.softmax_row({weights, weights, keys_, attention_.scale, row_mask}) &&
          attention_.nan_weights_to_zero) {
        std::fill_n(weights, keys_, 0.0F);
      }
    }
    const Layout& output = operation_.output();
    float* results =
        launch.addresses.output<float>() + output.offset_at(head, 2) + first * output.strides[2];
    multiply({scores, score_stride_}, count, keys_, packed_values_.in(launch, slot), value_depth_,
             {results, output.strides[2]});
  }

  const Kernels& kernels_;
  const Attention& attention_;
  const Operation& operation_;
  int64_t heads_;  // Over the whole batch.
  int64_t queries_;
  int64_t keys_;
  int64_t depth_;
  int64_t value_depth_;
  int64_t score_stride_;
  int threads_ = 1;
  int64_t parts_ = 1;
  ScratchLayout scratch_;
  ScratchLayout::Piece packed_keys_;
  ScratchLayout::Piece packed_values_;
  ScratchLayout::Piece scores_;
};

}  // namespace

Step prepare(const Machine& machine, const Attention& attention, const Operation& operation) {
  const bool is_plain = !attention.masked_rows_to_zero && attention.softcap == 0 &&
                        attention.keys_before == Attention::unbounded &&
                        attention.keys_after == Attention::unbounded &&
                        operation.inputs[Attention::key].shape[1] == operation.output().shape[1] &&
                        std::none_of(operation.inputs.begin() + Attention::sinks,
                                     operation.inputs.end(), std::mem_fn(&Layout::is_present));
  if (!is_plain) {
    return reference_step(operation);
  }
  const AttentionStep step(machine, attention, operation);
  return {step, step.scratch_bytes()};
}

}  // namespace tenon::cpu
