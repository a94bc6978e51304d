#pragma once

// What Loop, Scan and SequenceMap share: a body that runs round after round.

#include "ops/framework/subgraph.h"

namespace tenon {

/// The parameter for the node's input `source`, which the body's `output` then replaces.
Parameter carried_parameter(const Import& node, size_t source, size_t output);

/// Attaches the attribute "body". It has `extra_outputs` more outputs than the node may have, and
/// must give each carried value back with its type.
const Subgraph& attach_body(Import& node, const std::vector<Parameter>& parameters,
                            size_t extra_outputs = 0);

const Subgraph& body_of(const Attributes& attributes);

/// What is known about a carried value after any number of rounds.
Fact carried_outside(const Feed& feed, const Inference& inference);

/// What is known about an output of the body once `rounds` of it are stacked along `axis`.
Fact stacked_outside(size_t output, const Dim& rounds, int64_t axis, const Inference& inference);

/// The shape that an output of the body would have had, where no round has run. A size that cannot
/// be told is 0.
Shape shape_without_rounds(const Computation& computation, size_t output);

/// Stacks what each round gave for an output of the body. There may have been none.
Tensor stack_rounds(const Computation& computation, size_t output, std::span<const Datum> rounds,
                    int64_t axis);

}  // namespace tenon
