#include "primitives/primitive.h"

#include "base/error.h"

namespace tenon {

Term Epilogue::activate(Term term) const {
  if (clamps()) {
    const Term lower = term.constant(low);
    term = clamp(term, lower, term.constant(high));
  }
  return function ? apply(*function, term) : term;
}

void fail_index(int64_t index, int64_t size) {
  fail(ErrorCode::invalid_argument, "index {} is out of range for an axis of size {}", index, size);
}

}  // namespace tenon
