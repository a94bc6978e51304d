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

std::string_view name_of(const Primitive& primitive) {
  static constexpr auto names = std::to_array<std::string_view>({"element-wise program",
                                                                 "copy",
                                                                 "gather",
                                                                 "scatter",
                                                                 "sort",
                                                                 "scan",
                                                                 "reduction",
                                                                 "matmul",
                                                                 "convolution",
                                                                 "pooling",
                                                                 "normalisation",
                                                                 "softmax",
                                                                 "attention",
                                                                 "rotation",
                                                                 "linear attention",
                                                                 "grouped matmul",
                                                                 "recurrence",
                                                                 "quantised product",
                                                                 "block matmul",
                                                                 "blend",
                                                                 "normalisation's gradient",
                                                                 "log-sum-exp",
                                                                 "cross-entropy's gradient",
                                                                 "moments of columns",
                                                                 "sums of columns",
                                                                 "filters' gradient",
                                                                 "pooling's gradient",
                                                                 "attention with dropout",
                                                                 "attention's gradient"});
  static_assert(names.size() == std::variant_size_v<Primitive>);
  return names[primitive.index()];
}

void fail_index(int64_t index, int64_t size) {
  fail(ErrorCode::invalid_argument, "index {} is out of range for an axis of size {}", index, size);
}

}  // namespace tenon
