#include "ops/control/rounds.h"

#include "ops/framework/containers.h"
#include "ops/framework/pieces.h"

namespace tenon {

Parameter carried_parameter(const Import& node, size_t source, size_t output) {
  if (node.input(source) == nullptr) {
    fail(ErrorCode::invalid_graph, "input {} is missing", source);
  }
  return {node.inputs[source]->fact,
          {.kind = Feed::Kind::carried, .source = source, .output = output}};
}

const Subgraph& attach_body(Import& node, const std::vector<Parameter>& parameters,
                            size_t extra_outputs) {
  const Subgraph& body = attach_subgraph(node, "body", parameters);
  // Without its outputs' types, the rest of the graph cannot be read.
  if (body.fault) {
    throw Error(*body.fault);
  }
  size_t needed = node.output_count + extra_outputs;
  for (const auto& [fact, feed] : parameters) {
    needed = std::max(needed, feed.kind == Feed::Kind::carried ? feed.output + 1 : 0);
  }
  if (body.results.size() < needed) {
    fail(ErrorCode::invalid_graph, "its body has {} outputs, and needs {}", body.results.size(),
         needed);
  }
  for (const auto& [fact, feed] : parameters) {
    if (feed.kind == Feed::Kind::carried && !is_same_type(fact, body.results[feed.output])) {
      reject("input {} is {}, but its body gives {} for it", feed.source, describe_type(fact),
             describe_type(body.results[feed.output]));
    }
  }
  return body;
}

const Subgraph& body_of(const Attributes& attributes) {
  return *subgraphs_of(attributes)[0];
}

Fact carried_outside(const Feed& feed, const Inference& inference) {
  const Fact last = result_outside(body_of(inference.attributes), feed.output, inference);
  Fact fact = either(last, inference.input(feed.source));
  // The standard gives it the type of the body's output, even if it starts as an optional.
  fact.wrapping = last.wrapping;
  return fact;
}

Fact stacked_outside(size_t output, const Dim& rounds, int64_t axis, const Inference& inference) {
  Fact fact = result_outside(body_of(inference.attributes), output, inference);
  require_tensor(fact, "an output that is stacked");
  if (fact.shape) {
    fact.shape->insert(fact.shape->begin() + resolve_axis(axis, fact.rank() + 1), rounds);
  }
  return fact;
}

Shape shape_without_rounds(const Computation& computation, size_t output) {
  const Subgraph& body = body_of(computation.attributes());
  const auto size_of_axis = [&](InputAxis axis) -> int64_t {
    const Feed& feed = body.feeds[axis.input];
    if (!computation.has(feed.source)) {
      return 0;
    }
    const Fact source = Fact::of_constant(computation.tensor(feed.source));
    return first_shape(feed, source).value()[axis.axis].value();
  };
  const Fact& inferred = body.results[output];
  const Fact& known = inferred.shape ? inferred : body.declared_results[output];
  Shape shape;
  for (const Dim& size : known.shape.value_or(Dims())) {
    std::set<size_t> inputs;
    shape.push_back(size.collect_inputs(inputs) ? size.evaluate(size_of_axis) : 0);
  }
  return shape;
}

Tensor stack_rounds(const Computation& computation, size_t output, std::span<const Datum> rounds,
                    int64_t axis) {
  if (!rounds.empty()) {
    return stack(rounds, axis);
  }
  Shape shape = shape_without_rounds(computation, output);
  shape.insert(shape.begin() + resolve_axis(axis, std::ssize(shape) + 1), 0);
  return {body_of(computation.attributes()).results[output].type, std::move(shape)};
}

}  // namespace tenon
