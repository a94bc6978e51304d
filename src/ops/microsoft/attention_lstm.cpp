// AttnLSTM: an LSTM that attends to a memory after each step, as Bahdanau's does, and reads what it
// found in the next. Its steps are unrolled.

#include "ops/attention/heads.h"
#include "ops/framework/attribute_lists.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"

namespace tenon {
namespace {

enum Input : std::uint8_t {
  samples,
  weights,
  recurrence,
  bias,
  lengths,
  first_hidden,
  first_cell,
  peepholes,
  query_weights,
  memory_weights,
  score_weights,
  memory,
  memory_lengths,
  mix_weights,
  input_count
};
enum class Direction : std::uint8_t { forward, reverse, both };

Direction direction_of(const Attributes& attributes) {
  return choice_attribute<Direction>(attributes, "direction",
                                     {"forward", "reverse", "bidirectional"});
}

void lstm_shape(Inference& inference) {
  if (inference.attributes.has("activations")) {
    const auto& names = inference.attributes.required<std::vector<std::string>>("activations");
    for (size_t index = 0; index < names.size(); ++index) {
      if (names[index].size() < 2 ||
          names[index].substr(1) != (index % 3 == 0 ? "igmoid" : "anh")) {
        fail(ErrorCode::not_implemented, "only its default activations are supported");
      }
    }
  }
  const int64_t directions = direction_of(inference.attributes) == Direction::both ? 2 : 1;
  const Dim hidden = positive_attribute(inference.attributes, "hidden_size");
  expect_rank(inference, samples, "the input", 3);
  const Dims& shape = inference.shape(samples);
  expect_shape(inference, weights, "W", {directions, hidden * 4, any_size()});
  expect_shape(inference, recurrence, "R", {directions, hidden * 4, hidden});
  expect_shape(inference, bias, "B", {directions, hidden * 8});
  expect_shape(inference, peepholes, "P", {directions, hidden * 3});
  expect_shape(inference, first_hidden, "initial_h", {directions, shape[1], hidden});
  expect_shape(inference, first_cell, "initial_c", {directions, shape[1], hidden});
  expect_shape(inference, lengths, "sequence_lens", {shape[1]});
  expect_shape(inference, memory_lengths, "memory_seq_lens", {shape[1]});
  expect_shape(inference, memory, "M", {shape[1], any_size(), any_size()});
  const Dim& depth = inference.shape(memory)[2];
  expect_shape(inference, query_weights, "QW", {directions, hidden, any_size()});
  const Dim& units = inference.shape(query_weights)[2];
  expect_shape(inference, memory_weights, "MW", {directions, depth, units});
  expect_shape(inference, score_weights, "V", {directions, units});
  expect_shape(inference, mix_weights, "AW", {directions, hidden + depth, any_size()});
  inference.set_shape({shape[0], directions, shape[1], hidden});
  inference.set_shape({directions, shape[1], hidden}, 1);
  inference.set_shape({directions, shape[1], hidden}, 2);
}

class OneWay {
 public:
  OneWay(const Lowering& lowering, int64_t index)
      : lowering_(lowering),
        recorder_(lowering.recorder),
        index_(index),
        batch_(lowering.output_shape()[2]),
        size_(lowering.output_shape()[3]),
        hidden_(or_zeros(first_hidden, {batch_, size_})),
        cell_(or_zeros(first_cell, {batch_, size_})),
        keys_(lowering.call("MatMul", {lowering.input(memory), own(memory_weights)})) {
    const int64_t width =
        (lowering.facts.has(mix_weights) ? own(mix_weights) : lowering.input(memory)).extent(-1);
    found_ = uniform_view(recorder_, hidden_.type, {batch_, width}, 0);
  }

  /// The three outputs, each with an axis for the direction.
  std::vector<View> run(bool is_reverse) {
    const int64_t count = lowering_.output_shape()[0];
    const View ends = lengths_in(lengths, count);
    const auto in_order = [&](const View& view) {
      return is_reverse ? lowering_.call("ReverseSequence", {view, ends}) : view;
    };
    const View inputs = in_order(lowering_.input(samples));
    const View zeros = uniform_view(recorder_, hidden_.type, hidden_.shape, 0);
    const View all = recorder_.allocate(hidden_.type, {count, batch_, size_});
    for (int64_t time = 0; time < count; ++time) {
      const View is_running = lowering_.call(
          "Less", {int64_view(recorder_, time), recorder_.reshape(ends, {batch_, 1})});
      step(pick(inputs, 0, time), is_running);
      recorder_.copy(lowering_.call("Where", {is_running, hidden_, zeros}), pick(all, 0, time));
      attend();
    }
    return {recorder_.reshape(in_order(all), {count, 1, batch_, size_}),
            recorder_.reshape(hidden_, {1, batch_, size_}),
            recorder_.reshape(cell_, {1, batch_, size_})};
  }

 private:
  View own(Input input) const { return pick(lowering_.input(input), 0, index_); }

  View or_zeros(Input input, const Shape& shape) const {
    return lowering_.facts.has(input) ? own(input)
                                      : uniform_view(recorder_, lowering_.output_type(), shape, 0);
  }

  View lengths_in(Input input, int64_t whole) const {
    return lowering_.facts.has(input)
               ? cast_view(recorder_, lowering_.input(input), ElementType::int64)
               : broadcast_to(int64_view(recorder_, whole), {batch_});
  }

  View join(const View& left, const View& right) const {
    return lowering_.call("Concat", {left, right}, {{"axis", int64_t{1}}});
  }

  void step(const View& input, const View& is_running) {
    const View biases = or_zeros(bias, {8 * size_});
    const View sums = lowering_.call(
        "Sum", {lowering_.call("MatMul", {join(input, found_), transpose_matrices(own(weights))}),
                lowering_.call("MatMul", {hidden_, transpose_matrices(own(recurrence))}),
                slice(biases, 0, 0, 4 * size_), slice(biases, 0, 4 * size_, 4 * size_)});
    const View looks = or_zeros(peepholes, {3 * size_});
    const float bound = lowering_.attributes().real("clip", std::numeric_limits<float>::infinity());
    // The gates are in the order input, output, forget, candidate.
    const auto gate = [&](int64_t number) {
      const bool is_candidate = number == 3;
      const std::vector<View> operands = {slice(sums, 1, number * size_, size_), cell_,
                                          slice(looks, 0, number % 3 * size_, size_)};
      return recorder_.map(operands, [&](std::span<const Term> terms) {
        const Term sum = is_candidate ? terms[0] : terms[0] + terms[1] * terms[2];
        return apply(is_candidate ? Opcode::tanh : Opcode::sigmoid,
                     clamp(sum, sum.constant(-bound), sum.constant(bound)));
      });
    };
    cell_ = recorder_.map(
        {gate(0), gate(2), gate(3), cell_, is_running}, [&](std::span<const Term> terms) {
          const Term kept = lowering_.attributes().flag("input_forget")
                                ? terms[0].constant(1) - terms[0]
                                : terms[1];
          return select(terms[4], kept * terms[3] + terms[0] * terms[2], terms[3]);
        });
    hidden_ = recorder_.map({gate(1), cell_, hidden_, is_running}, [](std::span<const Term> terms) {
      return select(terms[3], terms[0] * apply(Opcode::tanh, terms[1]), terms[2]);
    });
  }

  void attend() {
    const View query = lowering_.call(
        "MatMul", {recorder_.reshape(hidden_, {batch_, 1, size_}), own(query_weights)});
    const View units = lowering_.call("Tanh", {lowering_.call("Add", {keys_, query})});
    const int64_t steps = keys_.shape[1];
    const View is_inside = lowering_.call(
        "Less",
        {recorder_.iota(steps), recorder_.reshape(lengths_in(memory_lengths, steps), {batch_, 1})});
    const View never =
        uniform_view(recorder_, query.type, {}, -std::numeric_limits<double>::infinity());
    const View scores = lowering_.call(
        "Where", {is_inside, lowering_.call("MatMul", {units, own(score_weights)}), never});
    const View shares = recorder_.reshape(lowering_.call("Softmax", {scores}), {batch_, 1, steps});
    const View context = pick(lowering_.call("MatMul", {shares, lowering_.input(memory)}), 1, 0);
    found_ = lowering_.facts.has(mix_weights)
                 ? lowering_.call("MatMul", {join(hidden_, context), own(mix_weights)})
                 : context;
  }

  const Lowering& lowering_;
  Recorder& recorder_;
  int64_t index_;
  int64_t batch_;
  int64_t size_;
  View hidden_;
  View cell_;
  View keys_;
  View found_;
};

void lower_lstm(Lowering& lowering) {
  const Direction direction = direction_of(lowering.attributes());
  lowering.results = OneWay(lowering, 0).run(direction == Direction::reverse);
  if (direction != Direction::both) {
    return;
  }
  const std::vector<View> backward = OneWay(lowering, 1).run(true);
  for (size_t output = 0; output < backward.size(); ++output) {
    lowering.results[output] = lowering.call("Concat", {lowering.results[output], backward[output]},
                                             {{"axis", int64_t{output == 0 ? 1 : 0}}});
  }
}

}  // namespace

constexpr auto attention_lstm_table = std::to_array<Operator>({
    {.name = "com.microsoft.AttnLSTM",
     .min_inputs = 3,
     .max_inputs = input_count,
     .max_outputs = 3,
     .attributes =
         "activation_alpha activation_beta activations clip direction hidden_size input_forget",
     .accepts = Accepts::floats,
     .shape = lstm_shape,
     .lower = lower_lstm},
});
extern constexpr OperatorTable attention_lstm_operators = attention_lstm_table;

}  // namespace tenon
