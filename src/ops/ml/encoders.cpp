// Operators that look each element up in a table.

#include <cmath>
#include <numeric>

#include "base/numeric/elements.h"
#include "base/text/text.h"
#include "ops/framework/attribute_lists.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/framework/lookup.h"

namespace tenon {
namespace {

struct Mapping {
  KeyIndex keys;
  Tensor values;
  /// The one value for what is no key.
  Tensor fallback;
};

Tensor fallback_for(const Attributes& attributes, ElementType type) {
  if (attributes.has("default_tensor")) {
    Tensor given = list_attribute(attributes, "default_tensor");
    if (given.size() != 1 || given.type() != type) {
      reject("attribute \"default_tensor\" must be {}[1], and is {}", name_of(type),
             given.description());
    }
    return given;
  }
  if (type == ElementType::string) {
    return Tensor::from_strings({1}, std::vector{attributes.text("default_string", "_Unused")});
  }
  if (is_float(type)) {
    return make_tensor<double>(type, {1}, {attributes.real("default_float", -0.0F)});
  }
  return make_tensor<int64_t>(type, {1}, {attributes.integer("default_int64", -1)});
}

void prepare_mapping(Import& node, const Tensor& keys, const Tensor& values) {
  if (keys.size() != values.size()) {
    reject("it has {} keys and {} values", keys.size(), values.size());
  }
  node.attributes =
      prepare(Mapping{KeyIndex(keys), values, fallback_for(node.attributes, values.type())});
}

/// The input's type says which way the mapping goes.
void prepare_two_way_mapping(Import& node, const Tensor& strings, const Tensor& integers) {
  if (node.input(0)->fact.type == ElementType::string) {
    prepare_mapping(node, strings, integers);
  } else {
    prepare_mapping(node, integers, strings);
  }
}

void import_category_mapper(Import& node) {
  prepare_two_way_mapping(node, list_attribute(node.attributes, "cats_strings"),
                          list_attribute(node.attributes, "cats_int64s"));
}

void import_label_encoder(Import& node) {
  const Attributes& attributes = node.attributes;
  if (attributes.has("classes_strings")) {
    const Tensor classes = list_attribute(attributes, "classes_strings");
    Integers positions(classes.size());
    std::iota(positions.begin(), positions.end(), 0);
    prepare_two_way_mapping(node, classes, Tensor::from(classes.shape(), positions));
    return;
  }
  const std::string_view keys =
      given_list(attributes, {"keys_floats", "keys_int64s", "keys_strings", "keys_tensor"});
  const std::string_view values =
      given_list(attributes, {"values_floats", "values_int64s", "values_strings", "values_tensor"});
  prepare_mapping(node, list_attribute(attributes, keys), list_attribute(attributes, values));
}

ElementType mapped_type(const Inference& inference) {
  const auto& mapping = prepared<Mapping>(inference.attributes);
  mapping.keys.require_comparable(inference.input(0).type);
  return mapping.values.type();
}

void compute_mapping(Computation& computation) {
  const auto& [keys, values, fallback] = prepared<Mapping>(computation.attributes());
  const Tensor& input = computation.tensor(0);
  computation.results = {pick(values, keys.find(input), input.shape(), &fallback)};
}

struct Categories {
  KeyIndex keys;
  bool allows_unknown;
};

void import_one_hot(Import& node) {
  const Attributes& attributes = node.attributes;
  const std::string_view name = given_list(attributes, {"cats_int64s", "cats_strings"});
  node.attributes = prepare(
      Categories{KeyIndex(list_attribute(attributes, name)), attributes.flag("zeros", true)});
}

ElementType one_hot_type(const Inference& inference) {
  const ElementType type = inference.input(0).type;
  prepared<Categories>(inference.attributes)
      .keys.require_comparable(is_float(type) ? ElementType::int64 : type);
  return ElementType::float32;
}

void one_hot_shape(Inference& inference) {
  Dims shape = inference.shape(0);
  shape.emplace_back(prepared<Categories>(inference.attributes).keys.size());
  inference.set_shape(std::move(shape));
}

/// Floats are truncated to integers, and NaN is in no category.
CountedVector<int64_t> find_categories(const KeyIndex& keys, const Tensor& input) {
  if (!is_float(input.type())) {
    return keys.find(input);
  }
  CountedVector<int64_t> positions = keys.find(
      make_tensor(ElementType::int64, input.shape(), counted_elements_of<int64_t>(input)));
  const CountedVector<double> values = counted_elements_of<double>(input);
  for (size_t index = 0; index < values.size(); ++index) {
    positions[index] = std::isfinite(values[index]) ? positions[index] : absent;
  }
  return positions;
}

std::string spell_element(const Tensor& tensor, int64_t index) {
  if (tensor.type() == ElementType::string) {
    return in_quotes(tensor.strings()[index]);
  }
  return is_float(tensor.type()) ? fmt::format("{}", elements_of<double>(tensor)[index])
                                 : std::to_string(elements_of<int64_t>(tensor)[index]);
}

void compute_one_hot(Computation& computation) {
  const auto& [keys, allows_unknown] = prepared<Categories>(computation.attributes());
  const Tensor& input = computation.tensor(0);
  Tensor output(ElementType::float32, computation.output_shape());
  const std::span<float> flags = output.values<float>();
  const CountedVector<int64_t> positions = find_categories(keys, input);
  InterruptionPoll poll;
  int64_t cleared = 0;
  for (int64_t index = 0; index < input.size(); ++index) {
    poll.count(1 + keys.size());
    // Many rows at once, since a row may be far shorter than a call is worth.
    if (const int64_t end = (index + 1) * keys.size(); end > cleared) {
      const int64_t count = std::min<int64_t>(end - cleared + 4096, std::ssize(flags) - cleared);
      std::ranges::fill(flags.subspan(std::exchange(cleared, cleared + count), count), 0.0F);
    }
    if (positions[index] != absent) {
      flags[index * keys.size() + positions[index]] = 1;
    } else if (!allows_unknown) {
      reject("{} is none of its categories", spell_element(input, index));
    }
  }
  computation.results = {output};
}

constexpr Operator mapping_operator(std::string_view name, std::string_view attributes,
                                    void (*import)(Import&)) {
  return {.name = name,
          .attributes = attributes,
          .import = import,
          .type = mapped_type,
          .shape = same_shape,
          .compute = compute_mapping};
}

}  // namespace

constexpr auto encoders_table = std::to_array<Operator>({
    mapping_operator("ai.onnx.ml.CategoryMapper",
                     "cats_int64s cats_strings default_int64 default_string",
                     import_category_mapper),
    mapping_operator("ai.onnx.ml.LabelEncoder",
                     "classes_strings default_float default_int64 default_string default_tensor "
                     "keys_floats keys_int64s keys_strings keys_tensor values_floats values_int64s "
                     "values_strings values_tensor",
                     import_label_encoder),
    {.name = "ai.onnx.ml.OneHotEncoder",
     .attributes = "cats_int64s cats_strings zeros",
     .import = import_one_hot,
     .type = one_hot_type,
     .shape = one_hot_shape,
     .compute = compute_one_hot},
});
extern constexpr OperatorTable encoders_operators = encoders_table;

}  // namespace tenon
