#include "primitives/reference.h"

namespace tenon::reference {
namespace {

/// weights x matrix, for a row-major matrix of `columns` columns.
CountedVector<double> weigh_rows(const double* weights, std::span<const double> matrix,
                                 int64_t columns) {
  CountedVector<double> sums(columns);
  for (int64_t index = 0; index < std::ssize(matrix); ++index) {
    sums[index % columns] += weights[index / columns] * matrix[index];
  }
  return sums;
}

/// An operand of the form [batch, tokens, heads, ...]. It is empty if it is left out.
class ByHead {
 public:
  ByHead(const Operation& operation, Addresses addresses, size_t input)
      : shape_(operation.inputs[input].shape),
        values_(read_all<double>(operation.inputs[input], addresses.input(input))) {}

  bool empty() const { return values_.empty(); }
  int64_t width() const { return shape_.size() > 3 ? shape_[3] : 1; }

  /// What `head`, one of `heads`, reads for a token that is counted over the whole batch.
  const double* at(int64_t token, int64_t head, int64_t heads) const {
    return values_.data() + (token * shape_[2] + head * shape_[2] / heads) * width();
  }

 private:
  Shape shape_;
  CountedVector<double> values_;
};

}  // namespace

void run(const LinearAttention& attention, const Operation& operation, Addresses addresses) {
  const ByHead query(operation, addresses, LinearAttention::query);
  const ByHead key(operation, addresses, LinearAttention::key);
  const ByHead value(operation, addresses, LinearAttention::value);
  const ByHead gate(operation, addresses, LinearAttention::gate);
  const ByHead rate(operation, addresses, LinearAttention::rate);
  const Layout& first_states = operation.inputs[LinearAttention::state];
  const int64_t tokens = operation.output().shape[1];
  const int64_t output_heads = operation.output().shape[2];
  const int64_t heads = first_states.shape[1];
  const int64_t columns = value.width();
  const int64_t state_size = key.width() * columns;
  const int64_t readers = output_heads / heads;
  CountedVector<double> states =
      read_all<double>(first_states, addresses.input(LinearAttention::state));

  for (int64_t step = 0; step < first_states.shape[0] * tokens * heads; ++step) {
    Interruption::check();
    const int64_t token = step / heads;
    const int64_t head = step % heads;
    const std::span state(states.data() + (token / tokens * heads + head) * state_size, state_size);
    for (int64_t index = 0; !gate.empty() && index < state_size; ++index) {
      state[index] *= gate.at(token, head, heads)[index / columns % gate.width()];
    }
    const double* keys = key.at(token, head, heads);
    const CountedVector<double> recalled = weigh_rows(keys, state, columns);
    for (int64_t index = 0; index < state_size; ++index) {
      double update = value.at(token, head, heads)[index % columns];
      if (!rate.empty()) {
        update = *rate.at(token, head, heads) * (update - recalled[index % columns]);
      }
      state[index] += keys[index / columns] * update;
    }
    for (int64_t reader = head * readers; reader < (head + 1) * readers; ++reader) {
      float* output = addresses.output<float>() + (token * output_heads + reader) * columns;
      for (const double sum : weigh_rows(query.at(token, reader, output_heads), state, columns)) {
        *output++ = static_cast<float>(attention.scale * sum);
      }
    }
    if (operation.outputs[2].is_present()) {
      store_elements(ElementType::float32, addresses.output(2), {step * state_size, state_size},
                     state.data());
    }
  }
  write_all(operation.outputs[1], addresses.output(1), states);
}

}  // namespace tenon::reference
