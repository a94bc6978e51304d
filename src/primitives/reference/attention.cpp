#include <cmath>
#include <numeric>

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

  std::vector<double> attend(const Visibility& visibility) const {
    const std::vector<int64_t> keys = visible_keys(visibility);
    const std::vector<double> scores = scores_of(keys);
    double sink = minus_infinity;
    if (const Layout& sinks = operation_.inputs[Attention::sinks]; sinks.is_present()) {
      load_elements(sinks.type, addresses_.input(Attention::sinks), {head_, 1}, &sink);
    }
    double largest = sink;
    for (const double score : scores) {
      largest = std::max(largest, score);
    }
    const double base = largest == minus_infinity ? 0 : largest;

    double total = std::exp(sink - base);
    std::vector<double> sums(operation_.output().shape[3]);
    for (size_t k = 0; k < keys.size(); ++k) {
      const double weight = std::exp(scores[k] - base);
      const std::vector<double> value = read_row(Attention::value, keys[k]);
      total += weight;
      for (size_t d = 0; d < sums.size(); ++d) {
        sums[d] += weight * value[d];
      }
    }
    const bool is_zero = gives_zeros(attention_, operation_, total);
    for (double& sum : sums) {
      sum = is_zero ? 0 : sum / total;
    }
    return sums;
  }

 private:
  std::vector<double> read_row(size_t input, int64_t row) const {
    const Layout& layout = operation_.inputs[input];
    const int64_t head = head_ / (operation_.output().shape[1] / layout.shape[1]);
    const int64_t offset =
        batch_ * layout.strides[0] + head * layout.strides[1] + row * layout.strides[2];
    std::vector<double> values(layout.shape[3]);
    load_elements(layout.type, addresses_.input(input), {offset, layout.shape[3]}, values.data());
    return values;
  }

  std::vector<int64_t> visible_keys(const Visibility& visibility) const {
    const KeyRange range = visibility.range(batch_, index_);
    const std::span<const std::int32_t> blocks =
        visibility.is_sparse() ? visibility.listed_blocks(batch_, head_, index_)
                               : std::span<const std::int32_t>();
    std::vector<int64_t> keys;
    for (int64_t key = range.begin; key < range.end; ++key) {
      if (!visibility.is_sparse() || std::ranges::count(blocks, key / attention_.block_size) > 0) {
        keys.push_back(key);
      }
    }
    return keys;
  }

  std::vector<double> scores_of(const std::vector<int64_t>& keys) const {
    const std::vector<double> query = read_row(Attention::query, index_);
    const bool has_mask = operation_.inputs[Attention::mask].is_present();
    const std::vector<double> mask =
        has_mask ? read_row(Attention::mask, index_) : std::vector<double>();
    const double cap = attention_.softcap;
    std::vector<double> scores;
    for (const int64_t key : keys) {
      const std::vector<double> row = read_row(Attention::key, key);
      double score =
          attention_.scale * std::inner_product(query.begin(), query.end(), row.begin(), 0.0);
      score = cap == 0 ? score : cap * std::tanh(score / cap);
      scores.push_back(score + (has_mask ? mask[key] : 0));
    }
    return scores;
  }

  const Attention& attention_;
  const Operation& operation_;
  Addresses addresses_;
  int64_t batch_;
  int64_t head_;
  int64_t index_;
};

}  // namespace

void run(const Attention& attention, const Operation& operation, Addresses addresses) {
  const Visibility visibility(attention, operation, addresses);
  const Layout& output = operation.output();
  for (int64_t batch = 0; batch < output.shape[0]; ++batch) {
    for (int64_t head = 0; head < operation.inputs[Attention::key].shape[1]; ++head) {
      visibility.append(batch, head);
    }
  }
  for (int64_t row = 0; row < output.size() / output.shape[3]; ++row) {
    const std::vector<double> sums = Query(attention, operation, addresses, row).attend(visibility);
    store_elements(output.type, addresses.output(), {output.offset_at(row, 3), output.shape[3]},
                   sums.data());
  }
}

}  // namespace tenon::reference
