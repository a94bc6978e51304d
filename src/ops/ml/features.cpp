// Operators that prepare numeric features, which lie along the last axis.

#include <cmath>

#include "base/numeric/elements.h"
#include "base/shape.h"
#include "ops/framework/attribute_lists.h"
#include "ops/framework/builder.h"
#include "ops/framework/formula.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

constexpr ElementType float32 = ElementType::float32;
constexpr ElementType float64 = ElementType::float64;

ElementType always_float32(const Inference& /*inference*/) {
  return float32;
}

/// Throws unless a list has one value for all features, or one for each.
void require_per_feature(const Inference& inference, std::string_view name) {
  const int64_t count = list_attribute(inference.attributes, name).size();
  const Dim features = inference.rank(0) == 0 ? 1 : inference.shape(0).back();
  if (count != 1 && (count == 0 || known_to_differ(features, count))) {
    reject("attribute \"{}\" has {} values, which do not fit the last axis of {}", name, count,
           inference.input(0).description());
  }
}

/// Such a list, as a view that broadcasts to the input.
View per_feature(const Lowering& lowering, std::string_view name) {
  const View values = lowering.recorder.constant(list_attribute(lowering.attributes(), name));
  return values.size() == 1 ? reinterpret(values, {}) : values;
}

void import_scaler(Import& node) {
  for (const auto& [name, neutral] : {std::pair("offset", 0.0F), std::pair("scale", 1.0F)}) {
    if (!node.attributes.has(name) || node.attributes.required<std::vector<float>>(name).empty()) {
      node.attributes.set(name, std::vector{neutral});
    }
  }
}

void scaler_shape(Inference& inference) {
  require_per_feature(inference, "offset");
  require_per_feature(inference, "scale");
  same_shape(inference);
}

void lower_scaler(Lowering& lowering) {
  const auto scale = [](std::span<const Term> terms) {
    const ElementType type = terms[0].type() == float32 ? float32 : float64;
    return cast((cast(terms[0], type) - cast(terms[1], type)) * cast(terms[2], type), float32);
  };
  lowering.results = {lowering.recorder.map(
      {lowering.input(0), per_feature(lowering, "offset"), per_feature(lowering, "scale")}, scale)};
}

Term binarizer(Formula& formula) {
  const Term stored = formula.stored(0);
  const Term x = cast(stored, stored.type() == float32 ? float32 : float64);
  return cast(formula.attribute("threshold", 0, x) < x, stored.type());
}

/// Keeps the pair of attributes that suits the input, under names without a type.
void import_imputer(Import& node) {
  const Attributes& attributes = node.attributes;
  const ElementType type = node.input(0)->fact.type;
  const std::string_view name =
      given_list(attributes, {"imputed_value_floats", "imputed_value_int64s"});
  if (is_float(type) != (name == "imputed_value_floats")) {
    reject("attribute \"{}\" does not suit an input of {}", name, name_of(type));
  }
  if (is_float(type)) {
    node.attributes = {{"imputed", attributes.required<std::vector<float>>(name)},
                       {"replaced", attributes.real("replaced_value_float", 0)}};
  } else {
    node.attributes = {{"imputed", attributes.required<Integers>(name)},
                       {"replaced", attributes.integer("replaced_value_int64", 0)}};
  }
}

void imputer_shape(Inference& inference) {
  require_per_feature(inference, "imputed");
  same_shape(inference);
}

void lower_imputer(Lowering& lowering) {
  const Tensor replaced = list_attribute(lowering.attributes(), "replaced");
  const bool replaces_nan = std::isnan(elements_of<double>(replaced)[0]);
  const auto impute = [&](std::span<const Term> terms) {
    const Term x = terms[0];
    const Term imputed = cast(terms[1], x.type());
    const Term wide = cast(x, x.type() == float64 ? float64 : replaced.type());
    if (replaces_nan) {
      return select(apply(Opcode::equal, wide, wide), x, imputed);
    }
    const Term mark = load_constant(*x.program, replaced.type(), replaced.data());
    return select(apply(Opcode::equal, wide, cast(mark, wide.type())), imputed, x);
  };
  lowering.results = {
      lowering.recorder.map({lowering.input(0), per_feature(lowering, "imputed")}, impute)};
}

ElementType extractor_type(const Inference& inference) {
  if (inference.input(1).type != ElementType::int64) {
    reject("its indices must be int64, not {}; add a Cast", name_of(inference.input(1).type));
  }
  return inference.input(0).type;
}

/// The indices count as one list, whatever their shape. A single row comes out as a matrix.
void extractor_shape(Inference& inference) {
  Dims shape = inference.shape(0);
  if (shape.empty()) {
    reject("it cannot take features from a scalar");
  }
  shape.back() = product(inference.shape(1));
  if (shape.size() == 1) {
    shape.insert(shape.begin(), 1);
  }
  inference.set_shape(std::move(shape));
}

void lower_extractor(Lowering& lowering) {
  const View indices = lowering.input(1);
  const View picked =
      lowering.call("Gather", {lowering.input(0), indices}, {{"axis", int64_t{-1}}});
  lowering.results = {lowering.recorder.reshape(picked, lowering.output_shape())};
}

/// An input of FeatureVectorizer as [rows, features].
Dims as_matrix(const Dims& shape) {
  if (shape.size() < 2) {
    return {1, product(shape)};
  }
  return {shape[0], product(std::span(shape).subspan(1))};
}

/// How many of the output's columns an input gets. It is cut, or padded with zeros, to fit.
Dim columns_for(const Inference& inference, size_t input) {
  const Integers stated = inference.attributes.integers("inputdimensions");
  if (stated.empty()) {
    return as_matrix(inference.shape(input))[1];
  }
  require_length("inputdimensions", std::ssize(stated), std::ssize(inference.inputs));
  if (stated[input] < 0) {
    reject("attribute \"inputdimensions\" cannot be {}", to_string(stated));
  }
  return stated[input];
}

void vectorizer_shape(Inference& inference) {
  const Dim rows = as_matrix(inference.shape(0))[0];
  Dim columns = 0;
  for (size_t index = 0; index < inference.inputs.size(); ++index) {
    const Fact& input = inference.input(index);
    if (!is_float(input.type) && !is_integer(input.type)) {
      reject("it takes numbers, not {}; add a Cast", name_of(input.type));
    }
    if (known_to_differ(as_matrix(inference.shape(index))[0], rows)) {
      reject("{} and {} differ in their number of rows", inference.input(0).description(),
             input.description());
    }
    columns = columns + columns_for(inference, index);
  }
  inference.set_shape({rows, columns});
}

void lower_vectorizer(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View output = recorder.allocate(float32, lowering.output_shape());
  int64_t start = 0;
  for (size_t index = 0; index < lowering.facts.inputs.size(); ++index) {
    const Shape shape = as_constants(as_matrix(lowering.facts.shape(index))).value();
    const int64_t columns = columns_for(lowering.facts, index).value();
    const int64_t kept = std::min(columns, shape[1]);
    if (kept > 0) {
      View source = slice(recorder.reshape(lowering.input(index), shape), 1, 0, kept);
      if (source.type != float32) {
        source = recorder.map({source}, [](auto terms) { return cast(terms[0], float32); });
      }
      recorder.copy(source, slice(output, 1, start, kept));
    }
    if (kept < columns) {
      const View padding = slice(output, 1, start + kept, columns - kept);
      const View zero = recorder.constant(Tensor::from<float>({}, {0}));
      recorder.copy(broadcast_to(zero, padding.shape), padding);
    }
    start += columns;
  }
  lowering.results = {output};
}

}  // namespace

constexpr auto features_table = std::to_array<Operator>({
    {.name = "ai.onnx.ml.ArrayFeatureExtractor",
     .min_inputs = 2,
     .max_inputs = 2,
     .type = extractor_type,
     .shape = extractor_shape,
     .lower = lower_extractor},
    {.name = "ai.onnx.ml.Binarizer",
     .attributes = "threshold",
     .accepts = Accepts::numbers,
     .formula = binarizer},
    {.name = "ai.onnx.ml.FeatureVectorizer",
     .max_inputs = variadic,
     .attributes = "inputdimensions",
     .accepts = Accepts::numbers,
     .type = always_float32,
     .shape = vectorizer_shape,
     .lower = lower_vectorizer},
    {.name = "ai.onnx.ml.Imputer",
     .attributes =
         "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64",
     .accepts = Accepts::numbers,
     .import = import_imputer,
     .shape = imputer_shape,
     .lower = lower_imputer},
    {.name = "ai.onnx.ml.Scaler",
     .attributes = "offset scale",
     .accepts = Accepts::numbers,
     .import = import_scaler,
     .type = always_float32,
     .shape = scaler_shape,
     .lower = lower_scaler},
});
extern constexpr OperatorTable features_operators = features_table;

}  // namespace tenon
