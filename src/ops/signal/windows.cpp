// The window functions and MelWeightMatrix. All their inputs are known when a plan is made, so each
// lowers to a constant.

#include <cmath>
#include <numbers>

#include "ops/framework/builder.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

ElementType table_type(const Inference& inference) {
  const ElementType type =
      element_type_from_onnx(inference.attributes.integer("output_datatype", 1));
  if (!is_float(type) && !is_integer(type)) {
    reject("output_datatype is {}; it must be a type of real numbers", name_of(type));
  }
  return type;
}

void require_one_number(const Inference& inference, size_t input) {
  if (known_to_differ(product(inference.shape(input)), 1)) {
    reject("input {} must be one number, and is {}", input, inference.input(input).description());
  }
}

Dim size_input(const Inference& inference, size_t input) {
  require_one_number(inference, input);
  const Dim size = inference.sizes(input).value_or(Dims{Dim::unknown_size()})[0];
  if (size.is_constant() && size.value() < 0) {
    reject("input {} is {}; it must not be negative", input, size.value());
  }
  return size.is_nonnegative() ? size : Dim::unknown_size();
}

void set_table(Lowering& lowering, const CountedVector<double>& values) {
  const Tensor table = make_tensor(lowering.output_type(), lowering.output_shape(), values);
  lowering.results = {lowering.recorder.constant(table)};
}

/// mean - first * cos(angle) + second * cos(2 * angle), over one turn.
void lower_window(Lowering& lowering, double mean, double first, double second) {
  const int64_t size = lowering.output_shape()[0];
  const int64_t period = lowering.attributes().flag("periodic", true) ? size : size - 1;
  CountedVector<double> values(size);
  InterruptionPoll poll;
  for (int64_t n = 0; n < size; ++n) {
    poll.count();
    // A symmetric window of one point is its own middle.
    const double turns = period == 0 ? 0.5 : static_cast<double>(n) / static_cast<double>(period);
    const double angle = 2 * std::numbers::pi * turns;
    values[n] = mean + second * std::cos(2 * angle) - first * std::cos(angle);
  }
  set_table(lowering, values);
}

constexpr std::string_view old_hamming_attribute = "optimal_coefficients";

void lower_hamming(Lowering& lowering) {
  const Attributes& attributes = lowering.attributes();
  if (attributes.flag(old_hamming_attribute)) {
    lower_window(lowering, 25.0 / 46, 21.0 / 46, 0);
    return;
  }
  lower_window(lowering, attributes.has("alpha") ? attributes.required<float>("alpha") : 0.54,
               attributes.has("beta") ? attributes.required<float>("beta") : 0.46, 0);
}

void import_hamming(Import& node) {
  node.attributes.set(old_hamming_attribute, int64_t{node.opset < 29 ? 1 : 0});
}

void mel_shape(Inference& inference) {
  size_input(inference, 2);
  for (const size_t edge : {3, 4}) {
    require_one_number(inference, edge);
    if (!is_float(inference.input(edge).type)) {
      reject("input {} must be a float, and is {}", edge, inference.input(edge).description());
    }
  }
  inference.set_shape({floor_div(size_input(inference, 1), 2) + 1, size_input(inference, 0)});
}

/// The spectrum's bins at which the triangles start, peak and end.
CountedVector<int64_t> mel_corners(const Lowering& lowering) {
  const auto number = [&](size_t input) { return lowering.facts.input(input).scalar().value(); };
  const Shape shape = lowering.output_shape();
  const double low = std::log1p(number(3) / 700);
  const double step = (std::log1p(number(4) / 700) - low) / static_cast<double>(shape[1] + 2);
  CountedVector<int64_t> corners(shape[1] + 2);
  InterruptionPoll poll;
  for (size_t index = 0; index < corners.size(); ++index) {
    poll.count();
    const double hertz =
        index == 0 ? number(3) : 700 * std::expm1(low + step * static_cast<double>(index));
    const double bin = std::floor((number(1) + 1) * hertz / number(2));
    // The last triangle may end just past the spectrum, where it is 0.
    const auto limit = static_cast<double>(shape[0] - (index + 1 < corners.size() ? 1 : 0));
    const bool fits = step >= 0 && bin >= 0 && bin <= limit;
    if (!fits) {
      reject("the band from {} to {} Hz does not fit a sample rate of {}", number(3), number(4),
             number(2));
    }
    corners[index] = static_cast<int64_t>(bin);
  }
  return corners;
}

void lower_mel(Lowering& lowering) {
  const Shape shape = lowering.output_shape();
  const int64_t bands = shape[1];
  CountedVector<double> weights(element_count(shape));
  const CountedVector<int64_t> corners = mel_corners(lowering);
  for (int64_t band = 0; band < bands; ++band) {
    const int64_t peak = corners[band + 1];
    weights[peak * bands + band] = 1;
    for (int64_t bin = corners[band] + 1; bin < corners[band + 2]; ++bin) {
      const int64_t foot = corners[bin < peak ? band : band + 2];
      weights[bin * bands + band] =
          static_cast<double>(bin - foot) / static_cast<double>(peak - foot);
    }
  }
  set_table(lowering, weights);
}

constexpr Operator window_operator(std::string_view name, void (*lower)(Lowering&),
                                   std::string_view attributes = "output_datatype periodic",
                                   void (*import)(Import&) = nullptr) {
  return {.name = name,
          .attributes = attributes,
          .accepts = Accepts::integers,
          .shape_inputs = 0b1,
          .import = import,
          .type = table_type,
          .shape = [](Inference& inference) { inference.set_shape({size_input(inference, 0)}); },
          .lower = lower};
}

}  // namespace

constexpr auto windows_table = std::to_array<Operator>({
    window_operator("HannWindow", [](Lowering& lowering) { lower_window(lowering, 0.5, 0.5, 0); }),
    window_operator("BlackmanWindow",
                    [](Lowering& lowering) { lower_window(lowering, 0.42, 0.5, 0.08); }),
    window_operator("HammingWindow", lower_hamming, "alpha beta output_datatype periodic",
                    import_hamming),
    {.name = "MelWeightMatrix",
     .min_inputs = 5,
     .max_inputs = 5,
     .attributes = "output_datatype",
     .accepts = Accepts::integers,
     .shape_inputs = 0b11111,
     .type = table_type,
     .shape = mel_shape,
     .lower = lower_mel},
});
extern constexpr OperatorTable windows_operators = windows_table;

}  // namespace tenon
