// Flash attention for training: with dropout and the log-sum-exp, and its backward pass.
//
// A thread takes a whole head, packs it, and works through tiles of 64 queries by 256 keys. The
// backward pass works the weights of those queries' whole rows out again, from their log sums.

#include <cmath>

#include "cpu/attention/kv_head.h"
#include "cpu/device/steps.h"
#include "primitives/dropout.h"

namespace tenon::cpu {
namespace {

using Input = Attention::Input;

constexpr int64_t tile_queries = max_block_rows;
constexpr int64_t tile_keys = 256;

/// A matmul may write up to a panel's end.
constexpr int64_t pitch_for(int64_t keys) {
  return round_up(keys, max_panel_columns) + 16;
}

constexpr int64_t tile_pitch = pitch_for(tile_keys);

/// One head of an operand.
struct HeadRows {
  float* data;
  int64_t stride;

  HeadRows(const Layout& layout, void* address, int64_t head)
      : data(layout.is_present() ? static_cast<float*>(address) + layout.offset_at(head, 2)
                                 : nullptr),
        stride(layout.is_present() ? layout.strides[2] : 0) {}

  float* operator[](int64_t row) const { return data + row * stride; }
};

/// One thread's work on one head.
class Head {
 public:
  /// How many floats pack() takes for this many positions.
  static int64_t packed_floats(int64_t positions, int64_t head_size) {
    return 2 * round_up(positions, max_panel_columns) * round_up(head_size, 16);
  }

  Head(const Kernels& kernels, const Attention& attention, const Operation& operation,
       Addresses addresses, int64_t head, float* buffer)
      : kernels_(kernels),
        attention_(attention),
        operation_(operation),
        at_(addresses),
        head_(head),
        queries_(operation.inputs[Input::query].shape[2]),
        keys_(operation.inputs[Input::key].shape[2]),
        head_size_(operation.inputs[Input::key].shape[3]),
        buffer_(buffer) {}

  void attend() {
    float* weights = take(tile_queries * tile_pitch);
    float* sums = take(tile_queries * head_size_);
    const KeyHead keys = pack(input(Input::key), input(Input::value), keys_);
    for (int64_t first = 0; first < queries_; first += tile_queries) {
      const KeyRange queries = {first, std::min(first + tile_queries, queries_)};
      std::array<RowWeight, tile_queries> totals{};
      std::fill_n(sums, tile_queries * head_size_, 0.0F);
      for_each_tile(queries, [&](KeyRange range) {
        multiply(keys, input(Input::query), queries, range, {weights, tile_pitch});
        for (int64_t row = 0; row < queries.end - first; ++row) {
          float* own = weights + row * tile_pitch;
          const int64_t seen = hide_later_keys(first + row, range, own);
          const float decay = kernels_.weigh(
              {own, seen, attention_.scale, 0, mask(first + row, range)}, totals[row]);
          kernels_.scale_row(sums + row * head_size_, decay, sums + row * head_size_, head_size_);
          // The weights come down to their own size, so that no sum overflows.
          RowDropout factors = dropout(first + row, range);
          factors.kept_factor /= top_weight;
          kernels_.drop_weights(factors, own, seen);
        }
        keys.add_values({weights, tile_pitch}, queries.end - first, range, sums, range.begin);
      });
      for (int64_t row = 0; row < queries.end - first; ++row) {
        const float level = totals[row].level;
        const float total = totals[row].total / top_weight;
        kernels_.scale_row(sums + row * head_size_, total == 0 ? 0 : 1 / total,
                           output(0)[first + row], head_size_);
        // Any finite number gives a row that sees no key its weights of 0 again.
        at_.output<float>(1)[head_ * queries_ + first + row] =
            total == 0 ? 0 : level + std::log(total);
      }
    }
  }

  void differentiate() {
    const HeadRows gradient = input(AttentionGradient::result_gradient);
    const int64_t pitch = pitch_for(keys_);
    float* weights = take(tile_queries * pitch);
    float* gradients = take(tile_queries * pitch);
    float* turned = take(tile_queries * tile_queries);
    float* of_query = take(tile_queries * head_size_);
    float* of_key = take(keys_ * head_size_);
    float* of_value = take(keys_ * head_size_);
    std::fill_n(of_key, keys_ * head_size_, 0.0F);
    std::fill_n(of_value, keys_ * head_size_, 0.0F);
    // Each pair is what a tile of scores needs, and what a sum weighted by a tile needs.
    const KeyHead keys = pack(input(Input::key), input(Input::key), keys_);
    const KeyHead values = pack(input(Input::value), input(Input::value), keys_);
    const KeyHead by_query = pack(input(Input::query), input(Input::query), queries_);
    const KeyHead by_gradient = pack(gradient, gradient, queries_);
    const auto add_by_key = [&](const KeyHead& rows, const float* tile, KeyRange queries,
                                KeyRange range, float* sums) {
      for (int64_t key = range.begin; key < range.end; key += tile_queries) {
        const int64_t count = std::min(tile_queries, range.end - key);
        kernels_.transpose({tile + key, pitch}, {turned, tile_queries}, queries.end - queries.begin,
                           count);
        rows.add_values({turned, tile_queries}, count, queries, sums + key * head_size_,
                        queries.begin);
      }
    };
    for (int64_t first = 0; first < queries_; first += tile_queries) {
      const KeyRange queries = {first, std::min(first + tile_queries, queries_)};
      const KeyRange all = {0, seen_by(queries)};
      multiply(keys, input(Input::query), queries, all, {weights, pitch});
      multiply(values, gradient, queries, all, {gradients, pitch});
      differentiate_rows(queries, {weights, pitch}, {gradients, pitch});
      std::fill_n(of_query, tile_queries * head_size_, 0.0F);
      for_each_tile(queries, [&](KeyRange range) {
        keys.add_values({gradients + range.begin, pitch}, queries.end - first, range, of_query,
                        range.begin);
        add_by_key(by_query, gradients, queries, range, of_key);
        add_by_key(by_gradient, weights, queries, range, of_value);
      });
      store(of_query, queries, output(Input::query));
    }
    store(of_key, {0, keys_}, output(Input::key));
    store(of_value, {0, keys_}, output(Input::value));
  }

 private:
  HeadRows input(size_t index) const {
    return {operation_.inputs[index], at_.inputs[index].pointer(), head_};
  }
  HeadRows output(size_t index) const {
    return {operation_.outputs[index], at_.outputs[index].pointer(), head_};
  }

  float* take(int64_t floats) { return std::exchange(buffer_, buffer_ + round_up(floats, 16)); }

  KeyHead pack(HeadRows for_gemms, HeadRows for_sums, int64_t positions) {
    const auto stored = [&](HeadRows rows) {
      return StoredRows{ElementType::float32, reinterpret_cast<std::byte*>(rows.data), rows.stride,
                        head_size_};
    };
    KeyHead head(kernels_, stored(for_gemms), stored(for_sums), nullptr);
    float* packed = take(packed_floats(positions, head_size_));
    head.pack({0, positions},
              packed + round_up(positions, max_panel_columns) * round_up(head_size_, 16), packed);
    return head;
  }

  /// How many keys the last of the queries sees.
  int64_t seen_by(KeyRange queries) const {
    return attention_.is_causal() ? std::min(keys_, queries.end) : keys_;
  }

  /// Calls work(range) for the tiles of keys that any of the queries sees.
  void for_each_tile(KeyRange queries, FunctionRef<void(KeyRange)> work) const {
    const int64_t end = seen_by(queries);
    for (int64_t key = 0; key < end; key += tile_keys) {
      Interruption::check();
      work({key, std::min(key + tile_keys, end)});
    }
  }

  static void multiply(const KeyHead& head, HeadRows rows, KeyRange queries, KeyRange range,
                       Block<float> tile) {
    std::array<const float*, tile_queries> starts{};
    for (int64_t query = queries.begin; query < queries.end; ++query) {
      starts[query - queries.begin] = rows[query];
    }
    head.multiply_keys(std::span(starts).first(queries.end - queries.begin), range, tile);
  }

  /// Puts zeros where a causal query sees no key, and returns how many it does see.
  int64_t hide_later_keys(int64_t query, KeyRange range, float* row) const {
    const int64_t count = range.end - range.begin;
    const int64_t seen = attention_.is_causal() ? std::min(count, query + 1 - range.begin) : count;
    std::fill(row + seen, row + count, 0.0F);
    return seen;
  }

  const float* mask(int64_t query, KeyRange range) const {
    return at_.input(Input::mask) == nullptr ? nullptr : mask_[query] + range.begin;
  }

  RowDropout dropout(int64_t query, KeyRange range) const {
    if (at_.input(Input::row_keys) == nullptr) {
      return {};
    }
    return {at_.input<std::uint32_t>(Input::row_keys)[head_ * queries_ + query],
            at_.input<std::uint32_t>(Input::column_keys) + range.begin,
            dropout_threshold(attention_.dropout_ratio),
            attention_.dropout_ratio < 1 ? 1 / (1 - attention_.dropout_ratio) : 0};
  }

  void differentiate_rows(KeyRange queries, Block<float> weights, Block<float> gradients) const {
    const float* log_sums = at_.input<float>(AttentionGradient::log_sums) + head_ * queries_;
    const KeyRange all = {0, seen_by(queries)};
    for (int64_t query = queries.begin; query < queries.end; ++query) {
      float* own_weights = weights.data + (query - queries.begin) * weights.stride;
      float* own_gradients = gradients.data + (query - queries.begin) * gradients.stride;
      hide_later_keys(query, all, own_weights);
      const int64_t seen = hide_later_keys(query, all, own_gradients);
      kernels_.differentiate_scores({own_weights, own_gradients, seen, mask(query, all),
                                     attention_.scale, log_sums[query], dropout(query, all)});
    }
  }

  void store(const float* sums, KeyRange positions, HeadRows target) const {
    for (int64_t position = positions.begin; position < positions.end; ++position) {
      std::copy_n(sums + (position - positions.begin) * head_size_, head_size_, target[position]);
    }
  }

  const Kernels& kernels_;
  const Attention& attention_;
  const Operation& operation_;
  Addresses at_;
  int64_t head_;
  int64_t queries_;
  int64_t keys_;
  int64_t head_size_;
  float* buffer_;
  HeadRows mask_ = input(Input::mask);
};

Step for_each_head(const Machine& machine, const Attention& attention, const Operation& operation,
                   bool differentiates) {
  if (operation.output().type != ElementType::float32 || !is_plain_training(attention, operation)) {
    return reference_step(operation);
  }
  const Shape& query = operation.inputs[Input::query].shape;
  const int64_t keys = operation.inputs[Input::key].shape[2];
  const int64_t head_size = query[3];
  int64_t floats = tile_queries * (pitch_for(differentiates ? keys : tile_keys) + head_size) +
                   Head::packed_floats(keys, head_size);
  if (differentiates) {
    floats =
        2 * (floats + round_up(keys * head_size, 16) + Head::packed_floats(query[2], head_size)) +
        tile_queries * tile_queries;
  }
  ScratchLayout scratch;
  const auto buffer = scratch.take_own(floats, machine.threads);
  const auto cycles = static_cast<double>(query[2]) * static_cast<double>(keys * head_size) / 4;
  const auto run = [=, &machine, &attention, &operation](const Launch& launch) {
    machine.for_ranges(query[0] * query[1], cycles, [&](int64_t begin, int64_t end, int slot) {
      for (int64_t number = begin; number < end; ++number) {
        Head head(machine.kernels, attention, operation, launch.addresses, number,
                  buffer.in(launch, slot));
        if (differentiates) {
          head.differentiate();
        } else {
          head.attend();
        }
      }
    });
  };
  return {run, scratch.bytes()};
}

}  // namespace

Step prepare_for_training(const Machine& machine, const Attention& attention,
                          const Operation& operation) {
  return for_each_head(machine, attention, operation, false);
}

Step prepare(const Machine& machine, const AttentionGradient& gradient,
             const Operation& operation) {
  return for_each_head(machine, gradient.forward, operation, true);
}

}  // namespace tenon::cpu
