// Flash attention, one KV head at a time. A task takes the head's queries in blocks, and each block
// walks the stretches of keys that it sees with an online softmax. So a block's scores stay in the
// cache, and the score matrix never exists. Blocks and stretches depend on the sizes alone, never
// on the number of threads.
//
// A block multiplies the values that some of its queries do not see by a weight of 0, which lets a
// NaN through, and its sums may overflow where their quotient would not. So the reference kernel
// repeats a query whose sums are not finite.

#include <cmath>

#include "base/numeric/round_to_half.h"
#include "base/threads/interruption.h"
#include "cpu/attention/kv_head.h"
#include "cpu/device/steps.h"
#include "cpu/gemm/packing.h"
#include "primitives/reference.h"

namespace tenon::cpu {
namespace {

/// Up to this many rows for a key head, packing it does not pay.
constexpr int64_t most_unpacked_rows = 2 * few_queries;
constexpr int64_t long_stretch = 512;

class AttentionStep {
 public:
  AttentionStep(const Machine& machine, const Attention& attention, const Operation& operation)
      : kernels_(machine.kernels),
        attention_(attention),
        operation_(operation),
        key_heads_(operation.inputs[Attention::key].shape[1]),
        group_(operation.output().shape[1] / key_heads_),
        queries_(operation.output().shape[2]),
        head_size_(operation.inputs[Attention::key].shape[3]),
        value_head_size_(operation.output().shape[3]),
        is_sparse_(operation.inputs[Attention::block_rows].is_present()),
        packs_(group_ * queries_ > most_unpacked_rows) {
    const int64_t keys = operation.inputs[Attention::key].shape[2];
    const int64_t heads = operation.output().shape[0] * key_heads_;
    // More rows read long keys less often; fewer keep short keys and their scores in the L1 cache.
    block_rows_ = is_sparse_ ? max_block_rows : keys > long_stretch / 2 ? 48 : 24;
    blocks_ = ceil_div(group_ * queries_, block_rows_);
    stretch_ = packs_ ? long_stretch : KeyHead::short_stretch;
    score_stride_ = round_up(std::min(keys, stretch_), max_panel_columns) + 16;

    const double per_score = static_cast<double>(head_size_ + value_head_size_ + 32) /
                             static_cast<double>(kernels_.lanes);
    threads_ = machine.threads_for(static_cast<double>(heads * (group_ * queries_ + 8)) *
                                   static_cast<double>(keys) * per_score);
    // With few heads, several tasks share one, and each packs it for itself.
    parts_ =
        threads_ == 1 ? 1 : std::min(ceil_div(int64_t{3} * threads_, heads), ceil_div(blocks_, 2));

    scores_ = scratch_.take_own(block_rows_ * score_stride_, threads_);
    sums_ = scratch_.take_own(block_rows_ * value_head_size_, threads_);
    wide_queries_ = scratch_.take_own(block_rows_ * head_size_, threads_);
    buffer_ = scratch_.take_own(
        std::max(KeyHead::short_stretch * std::max(head_size_, value_head_size_), stretch_),
        threads_);
    const int64_t packed_keys = packs_ ? keys : 0;
    packed_keys_ = scratch_.take_own(packed_floats(kernels_, head_size_, packed_keys), threads_);
    packed_values_ =
        scratch_.take_own(packed_floats(kernels_, packed_keys, value_head_size_), threads_);
  }

  int64_t scratch_bytes() const { return scratch_.bytes(); }

  void operator()(const Launch& launch) const {
    const Visibility visibility(attention_, operation_, launch.addresses);
    const int64_t heads = operation_.output().shape[0] * key_heads_;
    if (operation_.inputs[Attention::new_key].is_present()) {
      parallel_for(packs_ ? threads_ : 1, heads, [&](int64_t head, int) {
        visibility.append(head / key_heads_, head % key_heads_);
      });
    }
    parallel_for(threads_, heads * parts_, [&](int64_t task, int slot) {
      const int64_t head = task / parts_;
      run_part({launch, visibility, slot, head / key_heads_, head % key_heads_}, task % parts_);
    });
  }

 private:
  struct Task {
    const Launch& launch;
    const Visibility& visibility;
    int slot;
    int64_t batch;
    int64_t key_head;

    float* in(const ScratchLayout::Piece& piece) const { return piece.in(launch, slot); }
  };

  StoredRows rows_of(const Task& task, size_t input, int64_t head) const {
    const Layout& layout = operation_.inputs[input];
    const int64_t offset = task.batch * layout.strides[0] + head * layout.strides[1];
    return {layout.type,
            task.launch.addresses.input<std::byte>(input) + offset * width_of(layout.type),
            layout.strides[2], layout.shape[3]};
  }

  /// A query's heads are neighbours, since they see the same keys. Under sparse layouts they do
  /// not.
  QueryRow row_at(const Task& task, int64_t row) const {
    const int64_t query = is_sparse_ ? row % queries_ : row / group_;
    const int64_t head = task.key_head * group_ + (is_sparse_ ? row / queries_ : row % group_);
    return {head, query, task.visibility.range(task.batch, query)};
  }

  /// The parts take blocks in turn, since later queries may have more keys.
  void run_part(const Task& task, int64_t part) const {
    KeyHead head(kernels_, rows_of(task, Attention::key, task.key_head),
                 rows_of(task, Attention::value, task.key_head), task.in(buffer_));
    const int64_t queries = task.visibility.sequence(task.batch).queries;
    if (packs_ && queries > 0) {
      head.pack({task.visibility.range(task.batch, 0).begin,
                 task.visibility.range(task.batch, queries - 1).end},
                task.in(packed_keys_), task.in(packed_values_));
    }
    std::array<QueryRow, max_block_rows> rows;
    std::vector<KeyStretch> stretches;
    for (int64_t block = part; block < blocks_; block += parts_) {
      Interruption::check();
      const int64_t count = std::min(block_rows_, group_ * queries_ - block * block_rows_);
      for (int64_t row = 0; row < count; ++row) {
        rows[row] = row_at(task, block * block_rows_ + row);
      }
      // The rows of padding come last, and need no sums.
      int64_t real = count;
      while (real > 0 && rows[real - 1].query >= queries) {
        write_result(task, rows[--real], {}, task.in(sums_));
      }
      if (real == 0) {
        continue;
      }
      const std::span<const QueryRow> used(rows.data(), real);
      find_stretches(task.visibility, attention_.block_size, task.batch, used, stretch_, stretches);
      attend(task, head, used, stretches);
    }
  }

  void attend(const Task& task, const KeyHead& head, std::span<const QueryRow> rows,
              std::span<const KeyStretch> stretches) const {
    const int64_t count = std::ssize(rows);
    std::array<const float*, max_block_rows> queries{};
    for (int64_t row = 0; row < count; ++row) {
      const KeyRange only = {rows[row].query, rows[row].query + 1};
      queries[row] = rows_of(task, Attention::query, rows[row].head)
                         .as_floats(kernels_, only, task.in(wide_queries_) + row * head_size_)
                         .data;
    }
    float* sums = task.in(sums_);
    std::fill_n(sums, count * value_head_size_, 0.0F);
    std::array<RowWeight, max_block_rows> weights;

    for (size_t index = 0; index < stretches.size(); ++index) {
      if (index > 0) {
        Interruption::check();
      }
      const KeyRange keys = stretches[index].keys;
      const int64_t first = head.multiply_keys(std::span(queries).first(count), keys,
                                               {task.in(scores_), score_stride_});
      float* scores = task.in(scores_) + keys.begin - first;
      for (int64_t row = 0; row < count; ++row) {
        const bool is_listed = (stretches[index].rows >> row & 1) != 0;
        const float rescale =
            weigh(task, rows[row], is_listed, keys, scores + row * score_stride_, weights[row]);
        if (rescale != 1 && index > 0) {
          float* sum = sums + row * value_head_size_;
          kernels_.scale_row(sum, rescale, sum, value_head_size_);
        }
      }
      const int64_t next_key = stretches[(index + 1) % stretches.size()].keys.begin;
      head.add_values({scores, score_stride_}, count, keys, sums, next_key);
    }
    const bool are_finite = is_finite(sums, count * value_head_size_);
    for (int64_t row = 0; row < count; ++row) {
      float* own = sums + row * value_head_size_;
      if (are_finite || is_finite(own, value_head_size_) || has_nan_score(weights[row])) {
        write_result(task, rows[row], weights[row], own);
      } else {
        const int64_t head_number = task.batch * key_heads_ * group_ + rows[row].head;
        reference::run_query(attention_, operation_, task.launch.addresses, task.visibility,
                             head_number * queries_ + rows[row].query);
      }
    }
  }

  bool is_finite(const float* sums, int64_t count) const {
    return std::isfinite(kernels_.reduce_row(Reduce::Kind::sum, sums, count));
  }

  /// Whether a score that the query sees is known to be NaN, so that repeating it would not help.
  bool has_nan_score(RowWeight weight) const {
    return std::isnan(weight.total) &&
           !(attention_.mask_hides_keys && operation_.inputs[Attention::mask].is_present());
  }

  /// Turns a row's products with `keys` into weights. Returns what its earlier sums shrink by.
  float weigh(const Task& task, const QueryRow& row, bool is_listed, KeyRange keys, float* scores,
              RowWeight& weight) const {
    const int64_t begin = std::clamp(row.keys.begin, keys.begin, keys.end);
    const int64_t end = is_listed ? std::clamp(row.keys.end, begin, keys.end) : begin;
    std::fill(scores, scores + (begin - keys.begin), 0.0F);
    std::fill(scores + (end - keys.begin), scores + (keys.end - keys.begin), 0.0F);
    if (begin == end) {
      return 1;
    }
    const float* mask = nullptr;
    if (operation_.inputs[Attention::mask].is_present()) {
      StoredRows part = rows_of(task, Attention::mask, row.head);
      part.data += begin * width_of(part.type);
      part.columns = end - begin;
      mask = part.as_floats(kernels_, {row.query, row.query + 1}, task.in(buffer_)).data;
      if (part.type == ElementType::float16) {
        std::replace(task.in(buffer_), task.in(buffer_) + part.columns,
                     static_cast<float>(-largest_half(part.type)),
                     std::numeric_limits<float>::lowest());
      }
    }
    return kernels_.weigh(
        {scores + (begin - keys.begin), end - begin, attention_.scale, attention_.softcap, mask},
        weight);
  }

  void write_result(const Task& task, const QueryRow& row, RowWeight weight, float* sums) const {
    double kept = 1;
    double total = weight.total;
    if (const Layout& sinks = operation_.inputs[Attention::sinks]; sinks.is_present()) {
      double sink = 0;
      load_elements(sinks.type, task.launch.addresses.input(Attention::sinks), {row.head, 1},
                    &sink);
      kept = sink > weight.level ? std::exp(weight.level - sink) : 1;
      const double of_sink = sink > weight.level ? 1
                             : total == 0        ? 0
                                                 : std::exp(sink - weight.level);
      total = total * kept + of_sink * top_weight;
    }
    const Layout& output = operation_.output();
    const int64_t offset = task.batch * output.strides[0] + row.head * output.strides[1] +
                           row.query * output.strides[2];
    const bool is_wide = output.type == ElementType::float32;
    float* result = is_wide ? task.launch.addresses.output<float>() + offset : sums;
    if (gives_zeros(attention_, operation_, total) ||
        row.query >= task.visibility.sequence(task.batch).queries) {
      std::fill_n(result, value_head_size_, 0.0F);
    } else {
      kernels_.scale_row(sums, static_cast<float>(kept / total), result, value_head_size_);
    }
    if (!is_wide) {
      kernels_.narrow_row(output.type, result,
                          task.launch.addresses.output<std::uint16_t>() + offset, value_head_size_);
    }
  }

  const Kernels& kernels_;
  const Attention& attention_;
  const Operation& operation_;
  int64_t key_heads_;
  int64_t group_;
  int64_t queries_;
  int64_t head_size_;
  int64_t value_head_size_;
  bool is_sparse_;
  bool packs_;
  int64_t block_rows_ = 0;
  int64_t blocks_ = 0;
  int64_t stretch_ = 0;
  int64_t score_stride_ = 0;
  int threads_ = 1;
  int64_t parts_ = 1;
  ScratchLayout scratch_;
  ScratchLayout::Piece packed_keys_;
  ScratchLayout::Piece packed_values_;
  ScratchLayout::Piece scores_;
  ScratchLayout::Piece sums_;
  ScratchLayout::Piece wide_queries_;
  ScratchLayout::Piece buffer_;
};

}  // namespace

Step prepare(const Machine& machine, const Attention& attention, const Operation& operation) {
  if (is_for_training(operation)) {
    return prepare_for_training(machine, attention, operation);
  }
  const AttentionStep step(machine, attention, operation);
  return {step, step.scratch_bytes()};
}

}  // namespace tenon::cpu
