#pragma once

// What the norms over channels or chosen axes share. They work in a wide type, and take variances
// of centred values, so a large mean costs no accuracy.

#include "ops/autodiff/backward.h"
#include "ops/framework/view_types.h"
#include "ops/image/image_views.h"

namespace tenon {

inline View widened(const Lowering& lowering, size_t input) {
  const bool stashes_doubles =
      lowering.attributes().integer("stash_type", 1) == static_cast<int64_t>(ElementType::float64);
  const ElementType type =
      stashes_doubles ? ElementType::float64 : image::summing_type(lowering.output_type());
  return cast_view(lowering.recorder, lowering.input(input), type);
}

inline void set_result(Lowering& lowering, const View& result) {
  lowering.results = {cast_view(lowering.recorder, result, lowering.output_type())};
}

inline View squared_distance(Recorder& recorder, const View& x, const View& mean) {
  return recorder.map({x, mean}, [](std::span<const Term> terms) {
    const Term centered = terms[0] - terms[1];
    return centered * centered;
  });
}

inline void require_channels(const Inference& inference) {
  if (inference.rank(0) < 2) {
    reject("it needs an input of [batch, channels, ...], and got {}",
           inference.input(0).description());
  }
}

/// For an operator that divides: `build` takes x in its working type, and gives both sides.
inline void differentiate_as_quotient(Backward& backward,
                                      FunctionRef<std::vector<Value*>(Value*)> build) {
  Builder& builder = backward.builder;
  backward.differentiate_as([&](const std::vector<Value*>& inputs) {
    const ElementType type = inputs[0]->fact.type;
    return builder.cast(builder.add("Div", build(builder.cast(inputs[0], working_type(type)))),
                        type);
  });
}

}  // namespace tenon
