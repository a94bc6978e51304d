// The backward pass through a recurrent layer.
//
// With all the hidden states known, the gates of all steps follow from one matmul. What is left to
// go step by step is linear, and has one form for every cell. With q as the gradient of a step's
// matmul with the weights, and s as that of what the cell carries past the matmul:
//
//   u[t] = of_hidden[t] + q[t + 1] x weights
//   s[t] = s[t + 1] * kept[t + 1] + u[t] * carried[t]
//   q[t] = s[t] * by_state[t] + u[t] * by_hidden[t]

#include "ops/recurrent/recurrence_gradient.h"

#include "ops/framework/view_types.h"

namespace tenon {
namespace {

using Cell = Recurrence::Cell;
using Terms = std::span<const Term>;

/// Of those equations. The first two are [steps, batch, 1, hidden], and the others have a row for
/// each gate.
struct Factors {
  View kept;
  View carried;
  View by_state;
  View by_hidden;
  /// For a GRU, whose candidate is reset only in the matmul: by_state for the projected inputs.
  View projected_by_state{};
};

Term sigmoid(Term x) {
  return apply(Opcode::sigmoid, x);
}

Term tanh(Term x) {
  return apply(Opcode::tanh, x);
}

Term from_one(Term x) {
  return x.constant(1) - x;
}

// The slopes of those two, given their results.
Term sigmoid_slope(Term y) {
  return y * from_one(y);
}

Term tanh_slope(Term y) {
  return from_one(y * y);
}

/// All its views are [steps or 1, batch, gates or 1, hidden].
class BackwardPass {
 public:
  BackwardPass(const Lowering& lowering, const Recurrence& recurrence, const RecurrentSteps& given)
      : lowering_(lowering),
        recorder_(lowering.recorder),
        recurrence_(recurrence),
        given_(given),
        steps_(given.hidden.shape[0]),
        batch_(given.hidden.shape[1]),
        size_(given.hidden.shape[2]),
        hidden_(by_gate(given.hidden)),
        earlier_(one_step_later(hidden_, given.initial_hidden)),
        projected_(by_gate(given.projected)) {}

  RecurrentGradients run() const {
    const Factors factors = find_factors();
    const View states = recorder_.allocate(hidden_.type, hidden_.shape);
    const View products = recorder_.allocate(hidden_.type, projected_.shape);
    const View of_hidden = by_gate(given_.of_hidden);
    View state = by_gate(given_.of_final_cell);
    View through_weights = by_gate(given_.of_final_hidden);
    for (int64_t step = steps_ - 1; step >= 0; --step) {
      const View kept = step + 1 == steps_ ? uniform(1) : at(factors.kept, step + 1);
      fill(at(states, step),
           {through_weights, at(of_hidden, step), state, kept, at(factors.carried, step)},
           [](Terms x) { return x[2] * x[3] + (x[0] + x[1]) * x[4]; });
      state = at(states, step);
      fill(at(products, step),
           {through_weights, at(of_hidden, step), state, at(factors.by_state, step),
            at(factors.by_hidden, step)},
           [](Terms x) { return x[2] * x[3] + (x[0] + x[1]) * x[4]; });
      through_weights =
          by_gate(lowering_.call("MatMul", {as_rows(at(products, step)), given_.weights}));
    }

    const View first_state = lowering_.call("Mul", {state, at(factors.kept, 0)});
    RecurrentGradients result{
        .projected = products,
        .weights =
            lowering_.call("MatMul", {transpose_matrices(as_rows(products)), as_rows(earlier_)}),
        .candidate_bias = {},
        .initial_hidden = as_rows(through_weights),
        .initial_cell = {}};
    if (recurrence_.cell == Cell::lstm) {
      result.initial_cell = as_rows(first_state);
    } else if (recurrence_.cell == Cell::gru) {
      result.projected = lowering_.call("Mul", {states, factors.projected_by_state});
      result.candidate_bias = lowering_.call("ReduceSum", {gate(products, 2), Integers{0, 1, 2}},
                                             {{"keepdims", int64_t{0}}});
      result.initial_hidden = as_rows(lowering_.call("Add", {through_weights, first_state}));
    }
    result.projected = recorder_.reshape(result.projected, given_.projected.shape);
    return result;
  }

 private:
  static View at(const View& view, int64_t step) { return slice(view, 0, step, 1); }
  static View gate(const View& view, int64_t number) { return slice(view, 2, number, 1); }

  View by_gate(const View& view) const {
    const int64_t gates = view.extent(-1) / size_;
    return recorder_.reshape(view, {view.size() / (batch_ * gates * size_), batch_, gates, size_});
  }
  View as_rows(const View& view) const {
    return recorder_.reshape(view, {view.shape[0] * batch_, view.shape[2] * size_});
  }
  View uniform(double value) const {
    return uniform_view(recorder_, hidden_.type, {steps_, batch_, 1, size_}, value);
  }
  View joined(const std::vector<Argument>& gates) const {
    return lowering_.call("Concat", gates, {{"axis", int64_t{2}}});
  }

  /// Writes a formula of the inputs straight into one step of a row-major buffer.
  void fill(View target, std::vector<View> inputs, FunctionRef<Term(Terms)> formula) const {
    Program program;
    std::vector<Term> terms;
    std::vector<Layout*> layouts = {&target};
    for (View& input : inputs) {
      terms.push_back(load_input(program, terms.size(), input.type));
      input = broadcast_to(at(input, 0), target.shape);
      layouts.push_back(&input);
    }
    merge_axes(layouts);
    recorder_.emit(Elementwise{std::make_shared<const Program>(finish(formula(terms)))}, inputs,
                   target);
  }

  View one_step_later(const View& states, const View& initial) const {
    View result = recorder_.allocate(states.type, states.shape);
    recorder_.copy(by_gate(initial), at(result, 0));
    recorder_.copy(slice(states, 0, 0, steps_ - 1), slice(result, 0, 1, steps_ - 1));
    return result;
  }

  Factors find_factors() const {
    if (recurrence_.cell == Cell::plain) {
      const bool is_relu = recurrence_.directions[0].functions[0].kind == GateFunction::Kind::relu;
      const View slopes = recorder_.map({hidden_}, [&](Terms y) {
        return is_relu ? cast(y[0].constant(0) < y[0], y[0].type()) : tanh_slope(y[0]);
      });
      return {uniform(0), uniform(1), slopes, uniform(0)};
    }
    const View products =
        by_gate(lowering_.call("MatMul", {as_rows(earlier_), transpose_matrices(given_.weights)}));
    const auto opened = [&](int64_t number, Term (*function)(Term)) {
      return recorder_.map({gate(projected_, number), gate(products, number)},
                           [&](Terms x) { return function(x[0] + x[1]); });
    };
    return recurrence_.cell == Cell::gru
               ? of_gru(opened(0, sigmoid), opened(1, sigmoid), gate(products, 2))
               : of_lstm(opened(0, sigmoid), opened(1, sigmoid), opened(2, sigmoid),
                         opened(3, tanh));
  }

  /// factor * slope(gate).
  View through(const View& gate, Term (*slope)(Term), const View& factor) const {
    return recorder_.map({gate, factor}, [&](Terms x) { return slope(x[0]) * x[1]; });
  }

  Factors of_gru(const View& update, const View& reset, const View& product) const {
    const View biased = lowering_.call("Add", {product, given_.candidate_bias});
    const View candidate = recorder_.map({gate(projected_, 2), reset, biased},
                                         [](Terms x) { return tanh(x[0] + x[1] * x[2]); });
    const View of_update =
        through(update, sigmoid_slope, lowering_.call("Sub", {earlier_, candidate}));
    const View of_candidate = recorder_.map(
        {candidate, update}, [](Terms x) { return tanh_slope(x[0]) * from_one(x[1]); });
    const View of_reset =
        through(reset, sigmoid_slope, lowering_.call("Mul", {of_candidate, biased}));
    return {update, uniform(1),
            joined({of_update, of_reset, lowering_.call("Mul", {of_candidate, reset})}), uniform(0),
            joined({of_update, of_reset, of_candidate})};
  }

  Factors of_lstm(const View& input, const View& output, const View& forget,
                  const View& candidate) const {
    const View cells = recorder_.allocate(hidden_.type, hidden_.shape);
    for (int64_t step = 0; step < steps_; ++step) {
      const View before = step == 0 ? by_gate(given_.initial_cell) : at(cells, step - 1);
      fill(at(cells, step), {before, at(forget, step), at(input, step), at(candidate, step)},
           [](Terms x) { return x[0] * x[1] + x[2] * x[3]; });
    }
    const View squashed = lowering_.call("Tanh", {cells});
    const View zeros = uniform(0);
    return {forget, through(squashed, tanh_slope, output),
            joined({through(input, sigmoid_slope, candidate), zeros,
                    through(forget, sigmoid_slope, one_step_later(cells, given_.initial_cell)),
                    through(candidate, tanh_slope, input)}),
            joined({zeros, through(output, sigmoid_slope, squashed), zeros, zeros})};
  }

  const Lowering& lowering_;
  Recorder& recorder_;
  const Recurrence& recurrence_;
  const RecurrentSteps& given_;
  int64_t steps_;
  int64_t batch_;
  int64_t size_;
  View hidden_;
  /// The hidden state that each step starts from.
  View earlier_;
  View projected_;
};

}  // namespace

bool has_usual_cell(const Recurrence& recurrence) {
  using enum GateFunction::Kind;
  const GateFunction::Kind first = recurrence.directions[0].functions[0].kind;
  const auto is_usual = [&](const Recurrence::Direction& direction) {
    const auto& [gates, candidate, cell] = direction.functions;
    return gates.kind == first && candidate.kind == tanh && cell.kind == tanh;
  };
  const bool has_usual_gates =
      recurrence.cell == Cell::plain ? first == tanh || first == relu : first == sigmoid;
  return has_usual_gates && std::ranges::all_of(recurrence.directions, is_usual) &&
         recurrence.clip == Recurrence().clip && !recurrence.couples_gates &&
         (recurrence.cell != Cell::gru || recurrence.linear_before_reset);
}

RecurrentGradients differentiate_steps(const Lowering& lowering, const Recurrence& recurrence,
                                       const RecurrentSteps& steps) {
  return BackwardPass(lowering, recurrence, steps).run();
}

}  // namespace tenon
