// Operators between maps and tensors. A map becomes a matrix of one row.

#include <numeric>

#include "base/numeric/elements.h"
#include "ops/framework/attribute_lists.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/framework/lookup.h"
#include "ops/ml/predictor.h"

namespace tenon {
namespace {

const Fact& map_input(const Inference& inference) {
  const Fact& input = inference.input(0);
  if (input.wrapping.container != Wrapping::Container::map || input.wrapping.is_optional) {
    reject("it takes a map, not {}", input.description());
  }
  return input;
}

void import_dict_vectorizer(Import& node) {
  const std::string_view name =
      given_list(node.attributes, {"int64_vocabulary", "string_vocabulary"});
  node.attributes = prepare(KeyIndex(list_attribute(node.attributes, name)));
}

void dict_vectorizer_types(Inference& inference) {
  const auto& vocabulary = prepared<KeyIndex>(inference.attributes);
  const Fact& input = map_input(inference);
  vocabulary.require_comparable(input.wrapping.key_type);
  inference.set_type(input.type);
  inference.set_shape({1, vocabulary.size()});
}

/// A key outside the vocabulary is ignored, as it is by the libraries that train such models.
void compute_dict_vectorizer(Computation& computation) {
  const auto& vocabulary = prepared<KeyIndex>(computation.attributes());
  const Datum& map = computation.input(0);
  const CountedVector<int64_t> columns = vocabulary.find(map.keys());
  CountedVector<int64_t> entries(vocabulary.size(), absent);
  for (int64_t entry = 0; entry < std::ssize(columns); ++entry) {
    if (columns[entry] != absent) {
      entries[columns[entry]] = entry;
    }
  }
  computation.results = {pick(map.values(), entries, {1, vocabulary.size()})};
}

/// The node itself only lays the values out, and a Cast follows it.
void import_cast_map(Import& node) {
  const Attributes& attributes = node.attributes;
  constexpr std::array types = {ElementType::float32, ElementType::string, ElementType::int64};
  const ElementType type =
      types[choice_attribute<size_t>(attributes, "cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"})];
  Attributes layout;
  if (choice_attribute<bool>(attributes, "map_form", {"DENSE", "SPARSE"})) {
    const int64_t length = attributes.integer("max_map", 1);
    if (length < 0) {
      reject("attribute \"max_map\" cannot be {}", length);
    }
    layout.set("max_map", length);
  }
  node.results = {
      node.builder.cast(node.builder.add("ai.onnx.ml.CastMap", node.inputs, layout), type)};
}

void cast_map_types(Inference& inference) {
  const Fact& input = map_input(inference);
  if (!is_integer(input.wrapping.key_type)) {
    reject("its map's keys must be integers, not {}", name_of(input.wrapping.key_type));
  }
  const int64_t length = inference.attributes.integer("max_map", absent);
  inference.set_type(input.type);
  inference.set_shape({1, length == absent ? Dim::unknown_size() : length});
}

CountedVector<int64_t> entries_by_key(const CountedVector<int64_t>& keys) {
  CountedVector<int64_t> entries(keys.size());
  std::iota(entries.begin(), entries.end(), 0);
  std::ranges::sort(entries, {}, [&](int64_t entry) { return keys[entry]; });
  return entries;
}

CountedVector<int64_t> entries_at_keys(const CountedVector<int64_t>& keys, int64_t length) {
  CountedVector<int64_t> entries(length, absent);
  for (int64_t entry = 0; entry < std::ssize(keys); ++entry) {
    if (keys[entry] < 0 || keys[entry] >= length) {
      reject("the key {} is out of range for a max_map of {}", keys[entry], length);
    }
    entries[keys[entry]] = entry;
  }
  return entries;
}

void compute_cast_map(Computation& computation) {
  const Datum& map = computation.input(0);
  const CountedVector<int64_t> keys = counted_elements_of<int64_t>(map.keys());
  const int64_t length = computation.attributes().integer("max_map", absent);
  const CountedVector<int64_t> entries =
      length == absent ? entries_by_key(keys) : entries_at_keys(keys, length);
  const Tensor zero = Tensor::from_strings({1}, std::vector<std::string>{"0"});
  const bool has_strings = map.values().type() == ElementType::string;
  computation.results = {
      pick(map.values(), entries, {1, std::ssize(entries)}, has_strings ? &zero : nullptr)};
}

void import_zip_map(Import& node) {
  node.attributes = prepare(labels_attribute(node.attributes, "classlabels_int64s"));
}

void zip_map_types(Inference& inference) {
  inference.set_type(inference.input(0).type);
  inference.outputs[0].wrapping = {Wrapping::Container::sequence_of_maps,
                                   prepared<Tensor>(inference.attributes).type()};
}

void zip_map_shape(Inference& inference) {
  const Dims& shape = inference.shape(0);
  const int64_t keys = prepared<Tensor>(inference.attributes).size();
  if ((shape.size() != 1 && shape.size() != 2) || known_to_differ(shape.back(), keys)) {
    reject("its {0} keys need an input of [rows,{0}] or [{0}], not {1}", keys,
           inference.input(0).description());
  }
}

void compute_zip_map(Computation& computation) {
  const auto& keys = prepared<Tensor>(computation.attributes());
  const Tensor& values = computation.tensor(0);
  const Shape matrix = {values.size() / keys.size(), keys.size()};
  computation.results.push_back(Datum::table(keys, reshaped(values, matrix)));
}

}  // namespace

constexpr auto dictionaries_table = std::to_array<Operator>({
    {.name = "ai.onnx.ml.CastMap",
     .attributes = "cast_to map_form max_map",
     .accepts = Accepts::containers,
     .import = import_cast_map,
     .types = cast_map_types,
     .compute = compute_cast_map},
    {.name = "ai.onnx.ml.DictVectorizer",
     .attributes = "int64_vocabulary string_vocabulary",
     .accepts = Accepts::containers,
     .import = import_dict_vectorizer,
     .types = dict_vectorizer_types,
     .compute = compute_dict_vectorizer},
    {.name = "ai.onnx.ml.ZipMap",
     .attributes = "classlabels_int64s classlabels_strings",
     .accepts = Accepts::floats,
     .import = import_zip_map,
     .types = zip_map_types,
     .shape = zip_map_shape,
     .compute = compute_zip_map},
});
extern constexpr OperatorTable dictionaries_operators = dictionaries_table;

}  // namespace tenon
