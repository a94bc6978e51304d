#include <cmath>

#include "base/memory/memory_budget.h"
#include "base/numeric/round_to_half.h"
#include "base/threads/interruption.h"
#include "primitives/reference.h"
#include "primitives/visibility.h"

namespace tenon::reference {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// One query, with the operands of its head.
class Query {
 public:
  Query(const Attention& attention, const Operation& operation, Addresses addresses, int64_t row)
      : attention_(attention),
        operation_(operation),
        addresses_(addresses),
        batch_(row / operation.output().shape[2] / operation.output().shape[1]),
        head_(row / operation.output().shape[2] % operation.output().shape[1]),
        index_(row % operation.output().shape[2]) {}

  void attend(const Visibility& visibility) {
    Interruption::check();
    const CountedVector<Score> scores = scores_of_seen_keys(visibility);
    double sink = minus_infinity;
    if (const Layout& sinks = operation_.inputs[Attention::sinks]; sinks.is_present()) {
      load_elements(sinks.type, addresses_.input(Attention::sinks), {head_, 1}, &sink);
    }
    double largest = sink;
    for (const Score& score : scores) {
      largest = std::max(largest, score.value);
    }
    const double base = largest == minus_infinity ? 0 : largest;

    const Layout& output = operation_.output();
    double total = std::exp(sink - base);
    CountedVector<double> sums(output.shape[3]);
    CountedVector<double> value;
    for (const Score& score : scores) {
      const double weight = std::exp(score.value - base);
      read_row(Attention::value, score.key, value);
      total += weight;
      for (size_t d = 0; d < sums.size(); ++d) {
        sums[d] += weight * value[d];
      }
    }
    const bool is_zero = gives_zeros(attention_, operation_, total);
    for (double& sum : sums) {
      sum = is_zero ? 0 : sum / total;
    }
    const int64_t offset =
        batch_ * output.strides[0] + head_ * output.strides[1] + index_ * output.strides[2];
    store_elements(output.type, addresses_.output(), {offset, output.shape[3]}, sums.data());
  }

 private:
  struct Score {
    int64_t key;
    double value;
  };

  void read_row(size_t input, int64_t row, CountedVector<double>& values) {
    const Layout& layout = operation_.inputs[input];
    const int64_t head = head_ / (operation_.output().shape[1] / layout.shape[1]);
    const int64_t offset =
        batch_ * layout.strides[0] + head * layout.strides[1] + row * layout.strides[2];
    values.resize(layout.shape[3]);
    load_elements(layout.type, addresses_.input(input), {offset, layout.shape[3]}, values.data());
    poll_.count(layout.shape[3]);
  }

  CountedVector<Score> scores_of_seen_keys(const Visibility& visibility) {
    const KeyRange range = visibility.range(batch_, index_);
    const std::span<const std::int32_t> blocks =
        visibility.is_sparse() ? visibility.listed_blocks(batch_, head_, index_)
                               : std::span<const std::int32_t>();
    CountedVector<double> query;
    CountedVector<double> mask;
    CountedVector<double> row;
    read_row(Attention::query, index_, query);
    if (operation_.inputs[Attention::mask].is_present()) {
      read_row(Attention::mask, index_, mask);
    }
    const bool is_float16 = operation_.output().type == ElementType::float16;
    const double cap = attention_.softcap;
    CountedVector<Score> scores;
    for (int64_t key = range.begin; key < range.end; ++key) {
      const double bias = mask.empty() ? 0 : mask[key];
      const bool is_listed =
          !visibility.is_sparse() || std::ranges::count(blocks, key / attention_.block_size) > 0;
      if (!is_listed || (attention_.mask_hides_keys && bias == minus_infinity)) {
        continue;
      }
      read_row(Attention::key, key, row);
      double score = attention_.scale * dot(query.data(), row.data(), std::ssize(query));
      score = cap == 0 ? score : cap * std::tanh(score / cap);
      const bool is_swallowed = is_float16 && bias == -largest_half(ElementType::float16);
      scores.push_back({key, is_swallowed ? bias + 0 * score : score + bias});
    }
    return scores;
  }

  const Attention& attention_;
  const Operation& operation_;
  Addresses addresses_;
  int64_t batch_;
  int64_t head_;
  int64_t index_;
  InterruptionPoll poll_;
};

}  // namespace

void run_query(const Attention& attention, const Operation& operation, Addresses addresses,
               const Visibility& visibility, int64_t row) {
  Query(attention, operation, addresses, row).attend(visibility);
}

void run(const Attention& attention, const Operation& operation, Addresses addresses) {
  const Visibility visibility(attention, operation, addresses);
  const Layout& output = operation.output();
  for (int64_t batch = 0; batch < output.shape[0]; ++batch) {
    for (int64_t head = 0; head < operation.inputs[Attention::key].shape[1]; ++head) {
      visibility.append(batch, head);
    }
  }
  for (int64_t row = 0; row < output.size() / output.shape[3]; ++row) {
    run_query(attention, operation, addresses, visibility, row);
  }
}

}  // namespace tenon::reference
