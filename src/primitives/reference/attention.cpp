#include <cmath>

#include "base/memory/memory_budget.h"
#include "base/numeric/round_to_half.h"
#include "base/threads/interruption.h"
#include "primitives/dropout.h"
#include "primitives/reference.h"
#include "primitives/visibility.h"

namespace tenon::reference {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

using Numbers = CountedVector<double>;

void add_scaled(double* target, const Numbers& source, double factor) {
  for (size_t i = 0; i < source.size(); ++i) {
    target[i] += source[i] * factor;
  }
}

/// One query, with the operands of its head.
class Query {
 public:
  Query(const Attention& attention, const Operation& operation, Addresses addresses, int64_t row)
      : attention_(attention),
        operation_(operation),
        addresses_(addresses),
        row_(row),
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
    Numbers sums(output.shape[3]);
    Numbers value;
    for (const Score& score : scores) {
      const double weight = std::exp(score.value - base);
      read_row(Attention::value, score.key, value);
      total += weight;
      add_scaled(sums.data(), value, weight * kept(score.key));
    }
    const bool is_zero = gives_zeros(attention_, operation_, total);
    for (double& sum : sums) {
      sum = is_zero ? 0 : sum / total;
    }
    const int64_t offset =
        batch_ * output.strides[0] + head_ * output.strides[1] + index_ * output.strides[2];
    store_elements(output.type, addresses_.output(), {offset, output.shape[3]}, sums.data());
    if (operation_.outputs.size() > 1) {
      const double log_sum = base + std::log(total);
      store_elements(operation_.outputs[1].type, addresses_.output(1), {row_, 1}, &log_sum);
    }
  }

  /// Adds this query's part to the row-major gradients of the query, the key and the value.
  void differentiate(const Visibility& visibility, std::array<Numbers, 3>& gradients) {
    Interruption::check();
    double log_sum = 0;
    load_elements(operation_.inputs[AttentionGradient::log_sums].type,
                  addresses_.input(AttentionGradient::log_sums), {row_, 1}, &log_sum);
    Numbers query;
    Numbers gradient;
    Numbers row;
    read_row(Attention::query, index_, query);
    read_row(AttentionGradient::result_gradient, index_, gradient);
    read_row(AttentionGradient::result, index_, row);
    const double shift = dot(gradient.data(), row.data(), std::ssize(row));
    const Shape& keys = operation_.inputs[Attention::key].shape;
    const int64_t first_key = (batch_ * keys[1] + head_in(keys)) * keys[2];
    for (const Score& score : scores_of_seen_keys(visibility)) {
      const double weight = std::exp(score.value - log_sum);
      read_row(Attention::value, score.key, row);
      const double of_weight = dot(gradient.data(), row.data(), std::ssize(row)) * kept(score.key);
      const double of_dot = weight * (of_weight - shift) * score.slope;
      read_row(Attention::key, score.key, row);
      add_scaled(gradients[0].data() + row_ * row.size(), row, of_dot);
      add_scaled(gradients[1].data() + (first_key + score.key) * query.size(), query, of_dot);
      add_scaled(gradients[2].data() + (first_key + score.key) * gradient.size(), gradient,
                 weight * kept(score.key));
    }
  }

 private:
  struct Score {
    int64_t key;
    double value;
    /// Its derivative by the dot product.
    double slope;
  };

  int64_t head_in(const Shape& shape) const {
    return head_ / (operation_.output().shape[1] / shape[1]);
  }

  /// What dropout multiplies a weight by.
  double kept(int64_t key) const {
    if (!operation_.inputs[Attention::row_keys].is_present()) {
      return 1;
    }
    const std::uint32_t draw =
        dropout_draw(addresses_.input<std::uint32_t>(Attention::row_keys)[row_],
                     addresses_.input<std::uint32_t>(Attention::column_keys)[key]);
    const float ratio = attention_.dropout_ratio;
    return draw < dropout_threshold(ratio) ? 0 : 1 / (1.0 - ratio);
  }

  void read_row(size_t input, int64_t row, Numbers& values) {
    const Layout& layout = operation_.inputs[input];
    const int64_t head = head_in(layout.shape);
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
    Numbers query;
    Numbers mask;
    Numbers row;
    read_row(Attention::query, index_, query);
    if (operation_.inputs[Attention::mask].is_present()) {
      read_row(Attention::mask, index_, mask);
    }
    const bool may_swallow =
        operation_.output().type == ElementType::float16 && operation_.outputs.size() == 1;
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
      const bool is_swallowed = may_swallow && bias == -largest_half(ElementType::float16);
      const double slope = attention_.scale * (cap == 0 ? 1 : 1 - score * score / (cap * cap));
      scores.push_back({key, is_swallowed ? bias + 0 * score : score + bias, slope});
    }
    return scores;
  }

  const Attention& attention_;
  const Operation& operation_;
  Addresses addresses_;
  int64_t row_;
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

void run(const AttentionGradient& attention, const Operation& operation, Addresses addresses) {
  const Visibility visibility(attention.forward, operation, addresses);
  std::array<Numbers, 3> gradients;
  for (size_t index = 0; index < gradients.size(); ++index) {
    gradients[index].resize(operation.outputs[index].size());
  }
  for (int64_t row = 0; row < operation.inputs[AttentionGradient::log_sums].size(); ++row) {
    Query(attention.forward, operation, addresses, row).differentiate(visibility, gradients);
  }
  for (size_t index = 0; index < gradients.size(); ++index) {
    write_all(operation.outputs[index], addresses.output(index), gradients[index]);
  }
}

}  // namespace tenon::reference
