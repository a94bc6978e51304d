// Loop. The node takes a limit, a condition and the carried values. Its body takes the round's
// number, the condition and the carried values, and gives the condition, the carried values and the
// outputs that are stacked.

#include <limits>

#include "ops/control/rounds.h"
#include "ops/framework/containers.h"
#include "ops/framework/pieces.h"

namespace tenon {
namespace {

constexpr size_t first_carried = 2;

/// The round's number and the condition are scalars, unless the body declares one axis for them.
Parameter single_parameter(Import& node, ElementType type, const Fact& declared,
                           std::string_view shape_attribute) {
  const Shape shape(declared.rank() == 1 ? 1 : 0, 1);
  node.attributes.set(shape_attribute, shape);
  return {Fact::of_shape(type, shape)};
}

void require_type(const Value* value, ElementType type, std::string_view role) {
  if (value != nullptr && !is_same_type(value->fact, {type})) {
    reject("{} must be {}, not {}", role, name_of(type), describe_type(value->fact));
  }
}

void import_loop(Import& node) {
  node.inputs.resize(std::max(node.inputs.size(), first_carried));
  require_type(node.inputs[0], ElementType::int64, "its trip count");
  require_type(node.inputs[1], ElementType::boolean, "its condition");
  std::vector<Fact> declared = graph_attribute(node, "body").declared_inputs();
  declared.resize(node.inputs.size());
  std::vector<Parameter> parameters = {
      single_parameter(node, ElementType::int64, declared[0], "round_shape"),
      single_parameter(node, ElementType::boolean, declared[1], "condition_shape")};
  for (size_t index = first_carried; index < node.inputs.size(); ++index) {
    parameters.push_back(carried_parameter(node, index, index - 1));
    parameters.back().fact.wrapping.is_optional |= declared[index].wrapping.is_optional;
  }
  const Subgraph& body = attach_body(node, parameters, 1);
  require_type(body.graph.outputs()[0], ElementType::boolean, "its body's first output");
}

void loop_types(Inference& inference) {
  const Subgraph& body = body_of(inference.attributes);
  const size_t carried_count = body.argument_count - first_carried;
  const Dim rounds = Dim::unknown_size();
  for (size_t index = 0; index < inference.outputs.size(); ++index) {
    inference.outputs[index] = index < carried_count
                                   ? carried_outside(body.feeds[first_carried + index], inference)
                                   : stacked_outside(index + 1, rounds, 0, inference);
  }
}

/// What a Concat or a SequenceInsert in each round would have made of `start`.
Datum append_all(const Datum& start, std::vector<Datum> pieces, int64_t axis) {
  if (start.kind() != Datum::Kind::tensor) {
    pieces.insert(pieces.begin(), start.items().begin(), start.items().end());
    return Datum::sequence(std::move(pieces));
  }
  pieces.insert(pieces.begin(), start);
  // An empty operand of a Concat need not fit the others.
  const auto is_empty = [](const Datum& piece) { return piece.tensor().size() == 0; };
  if (!std::ranges::all_of(pieces, is_empty)) {
    std::erase_if(pieces, is_empty);
  }
  return pieces.size() == 1 ? pieces[0] : concatenate(pieces, axis);
}

void compute_loop(Computation& computation) {
  const Attributes& attributes = computation.attributes();
  const Subgraph& body = body_of(attributes);
  const size_t carried_count = body.argument_count - first_carried;
  const int64_t limit = computation.has(0) ? only_element(computation.tensor(0), "its trip count")
                                           : std::numeric_limits<int64_t>::max();
  bool condition = !computation.has(1) || only_element(computation.tensor(1), "its condition") != 0;
  // With only a trip count it is a `for` loop, and the standard has it ignore the condition.
  const bool is_counted = computation.has(0) && !computation.has(1);

  std::vector<Datum> arguments(first_carried);
  for (size_t index = first_carried; index < body.argument_count; ++index) {
    arguments.push_back(computation.input(index));
  }
  const auto is_appended = [&](size_t index) {
    return body.feeds[first_carried + index].kind == Feed::Kind::appended;
  };
  std::vector<std::vector<Datum>> stacks(std::max(carried_count, computation.node.outputs.size()));
  for (int64_t round = 0; round < limit && (condition || is_counted); ++round) {
    arguments[0] = Tensor::from<int64_t>(attributes.integers("round_shape"), {round});
    arguments[1] = Tensor::from<bool>(attributes.integers("condition_shape"), {condition});
    std::vector<Datum> results = run_subgraph(computation, 0, arguments);
    condition = only_element(results[0].tensor(), "its body's condition") != 0;
    for (size_t index = 0; index < stacks.size(); ++index) {
      if (index < carried_count && !is_appended(index)) {
        arguments[first_carried + index] = std::move(results[index + 1]);
      } else {
        stacks[index].push_back(std::move(results[index + 1]));
      }
    }
  }
  for (size_t index = 0; index < carried_count; ++index) {
    const Datum& carried = arguments[first_carried + index];
    computation.results.push_back(
        is_appended(index)
            ? append_all(carried, std::move(stacks[index]), body.feeds[first_carried + index].axis)
            : carried);
  }
  for (size_t index = carried_count; index < stacks.size(); ++index) {
    computation.results.emplace_back(stack_rounds(computation, index + 1, stacks[index], 0));
  }
}

void import_sequence_map(Import& node) {
  std::vector<Parameter> parameters;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    if (node.inputs[index] == nullptr) {
      fail(ErrorCode::invalid_graph, "input {} is missing", index);
    }
    const Fact& fact = node.inputs[index]->fact;
    const bool is_shared = index > 0 && fact.wrapping.is_plain();
    parameters.push_back(is_shared ? Parameter{fact, {Feed::Kind::whole, index}}
                                   : Parameter{item_of(fact)});
  }
  attach_body(node, parameters);
}

void sequence_map_types(Inference& inference) {
  for (size_t index = 0; index < inference.outputs.size(); ++index) {
    inference.outputs[index] = sequence_of(body_of(inference.attributes).results[index]);
  }
}

void compute_sequence_map(Computation& computation) {
  const Subgraph& body = body_of(computation.attributes());
  const auto is_shared = [&](size_t index) { return body.feeds[index].kind == Feed::Kind::whole; };
  const size_t length = computation.input(0).items().size();
  std::vector<Datum> arguments(body.argument_count);
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (!is_shared(index) && computation.input(index).items().size() != length) {
      reject("input 0 has {} items, and input {} has {}", length, index,
             computation.input(index).items().size());
    }
  }
  std::vector<std::vector<Datum>> sequences(computation.node.outputs.size());
  for (size_t round = 0; round < length; ++round) {
    for (size_t index = 0; index < arguments.size(); ++index) {
      const Datum& input = computation.input(index);
      arguments[index] = is_shared(index) ? input : input.items()[round];
    }
    std::vector<Datum> results = run_subgraph(computation, 0, arguments);
    for (size_t index = 0; index < sequences.size(); ++index) {
      sequences[index].push_back(std::move(results[index]));
    }
  }
  for (std::vector<Datum>& items : sequences) {
    computation.results.push_back(Datum::sequence(std::move(items)));
  }
}

}  // namespace

constexpr auto loop_table = std::to_array<Operator>({
    {.name = "Loop",
     .min_inputs = 0,
     .max_inputs = variadic,
     .max_outputs = variadic,
     .attributes = "body",
     .accepts = Accepts::containers,
     .import = import_loop,
     .types = loop_types,
     .compute = compute_loop},
    {.name = "SequenceMap",
     .max_inputs = variadic,
     .max_outputs = variadic,
     .attributes = "body",
     .accepts = Accepts::containers,
     .import = import_sequence_map,
     .types = sequence_map_types,
     .compute = compute_sequence_map},
});
extern constexpr OperatorTable loop_operators = loop_table;

}  // namespace tenon
