#include "ops/elementwise/conversion.h"

#include <cmath>

#include "base/numeric/narrow_float.h"

namespace tenon {

Limits limits_of(ElementType type) {
  if (is_float(type)) {
    const double largest = largest_narrow_float(type);
    return {type == ElementType::float8e8m0 ? 1 / largest : -largest, largest};
  }
  const double count = std::ldexp(1, bits_of(type));
  return is_signed_integer(type) ? Limits{-count / 2, count / 2 - 1} : Limits{0, count - 1};
}

Term cast_saturating(Term term, ElementType type) {
  if (!is_narrow(type) || !is_float(type)) {
    return cast(term, type);
  }
  const bool fits_float32 = term.type() == ElementType::float32 || width_of(term.type()) <= 2;
  const Term x = cast(term, fits_float32 ? ElementType::float32 : ElementType::float64);
  const Limits limits = limits_of(type);
  const Term lowest = x.constant(limits.lowest);
  return cast(clamp(x, lowest, x.constant(limits.highest)), type);
}

}  // namespace tenon
