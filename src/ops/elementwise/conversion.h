#pragma once

#include "primitives/program.h"

namespace tenon {

/// The smallest and largest finite value of an integer of up to 32 bits, or of a narrow float.
struct Limits {
  double lowest;
  double highest;
};
Limits limits_of(ElementType type);

/// As cast(), but a narrow float takes its nearest finite value for one that is out of range.
Term cast_saturating(Term term, ElementType type);

}  // namespace tenon
