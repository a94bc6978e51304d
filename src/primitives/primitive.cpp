#include "primitives/primitive.h"

#include <utility>

#include "base/error.h"

namespace tenon {

Term Epilogue::activate(Term term) const {
  if (clamps()) {
    const Term lower = term.constant(low);
    term = clamp(term, lower, term.constant(high));
  }
  return function ? apply(*function, term) : term;
}

const Epilogue* epilogue_in(const Primitive& primitive) {
  if (const auto* matmul = std::get_if<MatMul>(&primitive)) {
    return &matmul->epilogue;
  }
  const auto* convolution = std::get_if<Convolution>(&primitive);
  return convolution == nullptr ? nullptr : &convolution->epilogue;
}

Epilogue* epilogue_in(Primitive& primitive) {
  return const_cast<Epilogue*>(epilogue_in(std::as_const(primitive)));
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
