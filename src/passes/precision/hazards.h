#pragma once

#include <unordered_map>

#include "passes/precision/mixing.h"

namespace tenon::precision {

/// Why a float32 value must not be rounded to the half type.
enum class Hazard : std::uint8_t {
  none,
  /// It may lie outside the half type's range, or be a count that needs all its digits.
  range,
  /// It is the reciprocal of such a value, so multiplying by it normalises.
  factor,
};

/// Works out the hazards of a graph's values, as they are asked for.
class Hazards {
 public:
  explicit Hazards(Mixing& mixing) : mixing_(mixing) {}

  Hazard of(const Value* value);

  /// True if an input keeps the node from running in the half type.
  bool bar(const Node& node);

 private:
  /// As the node sees it.
  Hazard of_input(const Node& node, size_t input);
  Hazard of_constant(const Value* constant, bool may_be_tiny);
  /// Those of the inputs are known by now.
  Hazard of_result(const Node& node);

  Mixing& mixing_;
  std::unordered_map<const Node*, Hazard> results_;
};

}  // namespace tenon::precision
