#pragma once

// A map is an Elementwise or a Copy. Maps compose: one that reads another's output can work those
// elements out itself.

#include "device/region.h"
#include "primitives/index_map.h"

namespace tenon {

/// An operand in one of a plan's buffers.
struct Access : Placed {
  /// -1 if it is left out.
  int buffer = -1;

  bool operator==(const Access&) const = default;
};

/// The inputs are counted first, and then the outputs.
Access access_of(const PlannedOperation& planned, size_t operand);

/// The same operation, with one operand replaced.
PlannedOperation with_operand(const PlannedOperation& planned, size_t operand,
                              const Access& access);

/// An operation whose last operand is its only output.
PlannedOperation planned_on(Primitive primitive, std::span<const Access> operands,
                            const Node* node);

struct Map {
  /// Null for a copy.
  std::shared_ptr<const Program> program;
  /// The inputs, and last the output. They have one shape.
  std::vector<Access> operands;

  /// Nothing for any other kind of operation.
  static std::optional<Map> of(const PlannedOperation& planned);
  PlannedOperation planned_for(const Node* node) const;

  const Access& output() const { return operands.back(); }
  std::span<const Access> inputs() const { return std::span(operands).first(operands.size() - 1); }
  /// Its program reads its own position, so it can be neither cut nor moved.
  bool counts() const;

  /// With an operand that lies in `from` moved to the same elements of `to`.
  std::optional<Map> redirected(size_t operand, const Access& from, const Access& to) const;
};

/// What `reader` becomes if it works out an input itself. The `writers` fill that input's buffer
/// between them, as the parts of a Concat do, and the reader is cut into a piece for each. It is
/// empty if that cannot be done.
std::vector<Map> inline_writers(const Map& reader, size_t input, std::span<const Map> writers);

}  // namespace tenon
