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

bool is_map(const Operation& operation) {
  return std::holds_alternative<Elementwise>(operation.primitive) ||
         std::holds_alternative<Copy>(operation.primitive);
}

bool writes_operand(const Operation& operation, size_t index) {
  const bool appends = std::holds_alternative<Attention>(operation.primitive) &&
                       operation.inputs[Attention::new_key].is_present();
  return index >= operation.inputs.size() ||
         (appends && (index == Attention::key || index == Attention::value));
}

void fail_index(int64_t index, int64_t size) {
  fail(ErrorCode::invalid_argument, "index {} is out of range for an axis of size {}", index, size);
}

}  // namespace tenon
