#pragma once

// Nodes that hold graphs. What a subgraph reads from around it becomes further inputs of both the
// subgraph and its node, so the rest of Tenon sees an ordinary node. Constants are copied in.

#include "ops/framework/builder.h"
#include "ops/framework/computation.h"

namespace tenon {

/// Where an input of a subgraph gets its value.
struct Feed {
  enum class Kind : std::uint8_t {
    whole,     ///< The node's input, as it is.
    slice,     ///< One slice after another of the node's input, without `axis`.
    carried,   ///< The node's input at first, and then the subgraph's own `output`.
    appended,  ///< A carried value that is never read. `output` gives what it grows by, along
               ///< `axis`.
    other,     ///< Nothing that the node's inputs tell the shape of.
  };

  Kind kind = Kind::other;
  /// Which input of the node.
  size_t source = 0;
  int64_t axis = 0;
  size_t output = 0;
};

struct Subgraph {
  /// That of its attribute.
  std::string name;
  /// The engine takes it.
  Graph graph{};
  /// The operator gives it this many inputs. The others are values from around it.
  size_t argument_count = 0;
  /// One of each for each input.
  std::vector<Feed> feeds{};
  std::vector<std::string> input_names{};
  /// One of each for each output. The sizes in `results` speak of the subgraph's inputs.
  std::vector<Fact> results{};
  std::vector<Fact> declared_results{};
  /// Set if it does not fit the shapes at hand. That is an error only once it has to run.
  std::optional<Error> fault{};

  /// Brings `results` up to date with the graph.
  void note_results();
};

/// None for most nodes.
std::span<const std::shared_ptr<Subgraph>> subgraphs_of(const Attributes& attributes);

/// A graph as the file has it. It is valid only during its node's `import` hook.
class GraphAttribute {
 public:
  virtual ~GraphAttribute() = default;

  /// A file may declare nothing, or shapes that hold only for a loop's first round.
  virtual std::vector<Fact> declared_inputs() const = 0;
  virtual std::vector<Fact> declared_outputs() const = 0;

  virtual std::vector<Value*> inline_on(std::span<Value* const> inputs) const = 0;
  /// Completes a subgraph that has only its arguments. Returns what it reads from around it.
  virtual std::vector<Value*> build(Subgraph& subgraph) const = 0;
};

/// Throws if the attribute is missing, or is no graph.
const GraphAttribute& graph_attribute(const Import& node, std::string_view name);

/// Adds the nodes of a graph attribute, with `inputs` for its inputs, and returns its outputs.
std::vector<Value*> inline_graph(Import& node, std::string_view attribute,
                                 const std::vector<Value*>& inputs);

/// An input that an operator gives its subgraph.
struct Parameter {
  /// Its shape matters only for a feed of the kind `other`.
  Fact fact;
  Feed feed{};
};

/// Turns a graph attribute into the node's next subgraph, and adds to the node's inputs what that
/// reads. If it does not fit the shapes at hand, it is left with a fault and no results.
Subgraph& attach_subgraph(Import& node, std::string_view attribute,
                          const std::vector<Parameter>& parameters);

/// The shape that a feed gives in the first round, from the fact about its source.
std::optional<Dims> first_shape(const Feed& feed, const Fact& source);

/// The type and the fixed sizes of `fact`, for the input of this number. Any other size is free.
Fact as_input(const Fact& fact, size_t input);

/// What is known about a subgraph's output, in the terms of the graph around it.
Fact result_outside(const Subgraph& subgraph, size_t output, const Inference& inference);

/// What holds for a value that is one of two, which have one type.
Fact either(const Fact& first, const Fact& second);

/// Runs one of the node's subgraphs. Its results may share memory with anything.
std::vector<Datum> run_subgraph(const Computation& computation, size_t index,
                                std::span<const Datum> arguments);

}  // namespace tenon
