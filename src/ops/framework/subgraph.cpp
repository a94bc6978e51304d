#include "ops/framework/subgraph.h"

#include "base/text/text.h"

namespace tenon {
namespace {

using Subgraphs = std::vector<std::shared_ptr<Subgraph>>;

constexpr std::string_view subgraphs_attribute = "subgraphs";

void add_arguments(const Import& node, const std::vector<Parameter>& parameters,
                   Subgraph& subgraph) {
  subgraph.argument_count = parameters.size();
  for (auto [fact, feed] : parameters) {
    if (feed.kind == Feed::Kind::carried) {
      // It may change from round to round. The rewrites find out how much of it stays.
      fact.shape.reset();
    } else if (feed.kind != Feed::Kind::other) {
      fact.shape = first_shape(feed, node.inputs[feed.source]->fact);
    }
    subgraph.graph.add_input(as_input(fact, subgraph.feeds.size()));
    subgraph.feeds.push_back(feed);
  }
}

Dim size_outside(const Dim& size, const Subgraph& subgraph, const Inference& inference) {
  if (const std::optional<InputAxis> axis = size.as_input_axis()) {
    const Feed& feed = subgraph.feeds[axis->input];
    const bool stays = feed.kind == Feed::Kind::whole || feed.kind == Feed::Kind::slice;
    if (stays && inference.has(feed.source)) {
      const std::optional<Dims> shape = first_shape(feed, inference.input(feed.source));
      if (shape && axis->axis < shape->size()) {
        return (*shape)[axis->axis];
      }
    }
  }
  return size.is_constant() ? size : Dim::unknown_size();
}

}  // namespace

void Subgraph::note_results() {
  results.clear();
  for (const Value* output : graph.outputs()) {
    const Fact& fact = output->fact;
    results.push_back({.type = fact.type, .shape = fact.shape, .wrapping = fact.wrapping});
  }
}

std::span<const std::shared_ptr<Subgraph>> subgraphs_of(const Attributes& attributes) {
  if (const auto* subgraphs = attributes.attached<Subgraphs>(subgraphs_attribute)) {
    return *subgraphs;
  }
  return {};
}

const GraphAttribute& graph_attribute(const Import& node, std::string_view name) {
  const auto* graph = node.attributes.attached<std::shared_ptr<const GraphAttribute>>(name);
  if (graph == nullptr) {
    fail(ErrorCode::invalid_graph, "attribute {} {}", in_quotes(name),
         node.attributes.has(name) ? "must be a graph" : "is missing");
  }
  return **graph;
}

std::vector<Value*> inline_graph(Import& node, std::string_view attribute,
                                 const std::vector<Value*>& inputs) {
  return graph_attribute(node, attribute).inline_on(inputs);
}

Subgraph& attach_subgraph(Import& node, std::string_view attribute,
                          const std::vector<Parameter>& parameters) {
  const GraphAttribute& written = graph_attribute(node, attribute);
  const auto subgraph = std::make_shared<Subgraph>(Subgraph{std::string(attribute)});
  subgraph->declared_results = written.declared_outputs();
  add_arguments(node, parameters, *subgraph);
  try {
    for (Value* captured : written.build(*subgraph)) {
      subgraph->feeds.push_back({Feed::Kind::whole, node.inputs.size()});
      node.inputs.push_back(captured);
    }
    subgraph->note_results();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) {
      throw;
    }
    subgraph->fault = error;
  }
  const std::span<const std::shared_ptr<Subgraph>> earlier = subgraphs_of(node.attributes);
  Subgraphs all(earlier.begin(), earlier.end());
  all.push_back(subgraph);
  node.attributes.set(subgraphs_attribute, std::any(std::move(all)));
  node.attributes.erase(attribute);
  return *subgraph;
}

std::optional<Dims> first_shape(const Feed& feed, const Fact& source) {
  std::optional<Dims> shape = source.shape;
  if (shape && feed.kind == Feed::Kind::slice) {
    shape->erase(shape->begin() + resolve_axis(feed.axis, source.rank()));
  }
  return shape;
}

Fact as_input(const Fact& fact, size_t input) {
  Fact result{.type = fact.type, .wrapping = fact.wrapping};
  if (fact.shape && fact.wrapping.is_plain()) {
    Dims& shape = result.shape.emplace();
    for (const Dim& size : *fact.shape) {
      shape.push_back(size.is_constant() ? size : Dim::of_input({input, shape.size()}, ""));
    }
  }
  return result;
}

Fact result_outside(const Subgraph& subgraph, size_t output, const Inference& inference) {
  Fact fact = subgraph.results[output];
  if (fact.shape) {
    for (Dim& size : *fact.shape) {
      size = size_outside(size, subgraph, inference);
    }
  }
  return fact;
}

Fact either(const Fact& first, const Fact& second) {
  Fact fact{.type = first.type, .wrapping = first.wrapping};
  fact.wrapping.is_optional |= second.wrapping.is_optional;
  if (first.shape && first.rank() == second.rank()) {
    Dims& shape = fact.shape.emplace();
    for (const Dim& size : *first.shape) {
      shape.push_back(size == (*second.shape)[shape.size()] ? size : Dim::unknown_size());
    }
  }
  return fact;
}

std::vector<Datum> run_subgraph(const Computation& computation, size_t index,
                                std::span<const Datum> arguments) {
  const Subgraph& subgraph = *subgraphs_of(computation.attributes())[index];
  if (subgraph.fault) {
    throw Error(*subgraph.fault);
  }
  std::vector<const Datum*> inputs(subgraph.feeds.size());
  for (size_t input = 0; input < inputs.size(); ++input) {
    inputs[input] = input < arguments.size() ? &arguments[input]
                                             : computation.inputs[subgraph.feeds[input].source];
  }
  try {
    return computation.subgraph_runner(index, inputs);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", subgraph.name, error.what());
  }
}

}  // namespace tenon
