#pragma once

// Element types while lowering. Arithmetic is never done in a half type.

#include "ops/framework/recorder.h"

namespace tenon {

/// The type that arithmetic on `type` is done in.
inline ElementType working_type(ElementType type) {
  return is_half(type) ? ElementType::float32 : type;
}

inline Term to_working_type(Term term) {
  return cast(term, working_type(term.type()));
}

/// `view` itself if it has the type already, or is left out.
inline View cast_view(Recorder& recorder, const View& view, ElementType type) {
  if (!view.is_present() || view.type == type) {
    return view;
  }
  return recorder.map({view}, [&](std::span<const Term> terms) { return cast(terms[0], type); });
}

inline View int64_view(Recorder& recorder, int64_t value) {
  return recorder.constant(Tensor::from<int64_t>({}, {value}));
}

/// One number, broadcast to `shape`.
inline View uniform_view(Recorder& recorder, ElementType type, const Shape& shape, double value) {
  return broadcast_to(recorder.constant(make_tensor<double>(type, {}, {value})), shape);
}

}  // namespace tenon
