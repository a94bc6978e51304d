#include "values.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"

namespace nb = nanobind;

namespace tenon {
namespace {

/// Bytes that are not UTF-8 survive a round trip through `str`.
constexpr const char* odd_bytes = "surrogateescape";

nb::object checked(PyObject* result) {
  if (result == nullptr) {
    throw nb::python_error();
  }
  return nb::steal(result);
}

nb::list flat_list(nb::handle array) {
  // A subclass, such as numpy.matrix, may have its own idea of flat.
  const nb::object plain = array.attr("__array__")();
  return nb::cast<nb::list>(plain.attr("ravel")().attr("tolist")());
}

/// `bytes` are taken as they are, and anything else as str() gives it. `kept` gets what the text
/// lies in, if that is not the item itself.
std::string_view text_of(nb::handle item, nb::list& kept) {
  if (PyUnicode_CheckExact(item.ptr()) && PyUnicode_IS_COMPACT_ASCII(item.ptr())) {
    return {static_cast<const char*>(PyUnicode_DATA(item.ptr())),
            static_cast<size_t>(PyUnicode_GET_LENGTH(item.ptr()))};
  }
  const auto bytes = nb::borrow<nb::bytes>(
      nb::isinstance<nb::bytes>(item)
          ? nb::borrow(item)
          : checked(PyUnicode_AsEncodedString(nb::str(item).ptr(), "utf-8", odd_bytes)));
  kept.append(bytes);
  return {bytes.c_str(), bytes.size()};
}

Tensor strings_from_numpy(nb::handle array) {
  const nb::list items = flat_list(array);
  nb::list kept;
  std::vector<std::string_view> strings;
  strings.reserve(items.size());
  for (const nb::handle item : items) {
    strings.push_back(text_of(item, kept));
  }
  return Tensor::from_strings(nb::cast<Shape>(array.attr("shape")), strings);
}

/// All the elements, in one list. The types of labels take no detour through NumPy.
nb::list list_of(const Tensor& tensor) {
  nb::list items;
  if (tensor.type() == ElementType::string) {
    for (const std::string_view text : tensor.strings()) {
      items.append(decode(text));
    }
  } else if (tensor.type() == ElementType::int64) {
    for (const std::int64_t number : tensor.values<std::int64_t>()) {
      items.append(number);
    }
  } else {
    items = flat_list(make_array(tensor));
  }
  return items;
}

nb::object strings_to_numpy(const Tensor& tensor) {
  const nb::object array = nb::module_::import_("numpy").attr("array")(list_of(tensor), "O");
  return array.attr("reshape")(tensor.shape());
}

/// A pair of array and element type. The array is a copy, since the function may keep or change it.
nb::object typed_copy(const Tensor& tensor) {
  if (tensor.type() == ElementType::undefined) {
    return nb::none();
  }
  return nb::make_tuple(to_numpy(tensor.clone()), tensor.type());
}

template <typename T>
nb::object attribute_to_python(const T& value) {
  if constexpr (std::is_same_v<T, Tensor>) {
    return typed_copy(value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    return decode(value);
  } else if constexpr (std::is_arithmetic_v<T>) {
    return nb::cast(value);
  } else {
    nb::list items;
    for (const auto& item : value) {
      items.append(attribute_to_python(item));
    }
    return items;
  }
}

std::vector<Tensor> call_python(nb::handle op, std::span<const Tensor> inputs,
                                const NodeAttributes& attributes) {
  nb::dict keywords;
  for (const auto& [name, value] : attributes) {
    keywords[decode(name)] =
        std::visit([](const auto& held) { return attribute_to_python(held); }, value);
  }
  const nb::object results = op(attribute_to_python(inputs), keywords);
  if (nb::isinstance<nb::str>(results)) {
    const auto message = nb::borrow<nb::bytes>(results.attr("encode")("utf-8", "backslashreplace"));
    throw Error(ErrorCode::failure, message.c_str());
  }
  std::vector<Tensor> outputs;
  for (const nb::handle result : results) {
    outputs.push_back(from_python(result).tensor().clone());
  }
  return outputs;
}

/// A dict for each row of a table, or just one for a map.
nb::list dicts_of(const Datum& datum) {
  const Tensor& values = datum.values();
  const nb::list keys = list_of(datum.keys());
  // A classifier's probabilities are read in place.
  const bool is_float32 = values.type() == ElementType::float32;
  const nb::list others = is_float32 ? nb::list() : list_of(values);
  const auto* floats = static_cast<const float*>(values.data());
  const std::int64_t rows = datum.is_table() ? values.shape()[0] : 1;
  nb::list dicts;
  for (std::int64_t row = 0, index = 0; row < rows; ++row) {
    nb::dict entries;
    for (const nb::handle key : keys) {
      entries[key] = is_float32 ? nb::float_(floats[index]) : nb::object(others[index]);
      ++index;
    }
    dicts.append(entries);
  }
  return dicts;
}

}  // namespace

nb::object decode(std::string_view text) {
  const char* first = text.data();
  return checked(PyUnicode_DecodeUTF8(first, std::ssize(text), odd_bytes));
}

Tensor from_numpy(nb::handle object, ElementType type) {
  if (type == ElementType::string) {
    return strings_from_numpy(object);
  }
  std::optional<Tensor> tensor = view_array(object, type);
  if (!tensor) {
    throw Error(ErrorCode::invalid_argument,
                "an array is not contiguous, or lacks the element type that was stated");
  }
  return std::move(*tensor);
}

nb::object to_numpy(Tensor tensor) {
  if (tensor.type() == ElementType::string) {
    return strings_to_numpy(tensor);
  }
  return make_array(std::move(tensor));
}

Datum from_python(nb::handle value) {
  if (value.is_none()) {
    return {};
  }
  if (nb::isinstance<nb::dict>(value)) {
    return Datum::map(from_python(value["keys"]).tensor(), from_python(value["values"]).tensor());
  }
  if (!nb::isinstance<nb::list>(value)) {
    return from_numpy(value[0], nb::cast<ElementType>(value[1]));
  }
  std::vector<Datum> items;
  for (const nb::handle item : value) {
    items.push_back(from_python(item));
  }
  return Datum::sequence(std::move(items));
}

nb::object to_python(const Datum& datum) {
  if (datum.kind() == Datum::Kind::nothing) {
    return nb::none();
  }
  if (datum.kind() == Datum::Kind::tensor) {
    return to_numpy(datum.tensor());
  }
  if (datum.kind() == Datum::Kind::map) {
    return dicts_of(datum)[0];
  }
  if (datum.is_table()) {
    return dicts_of(datum);
  }
  nb::list items;
  for (const Datum& item : datum.items()) {
    items.append(to_python(item));
  }
  return items;
}

CustomOperator custom_operator(nb::handle op) {
  const auto compute = [op](std::span<const Tensor> inputs, const NodeAttributes& attributes) {
    const nb::gil_scoped_acquire locked;
    return call_python(op, inputs, attributes);
  };
  return {nb::cast<std::string>(op.attr("domain")), nb::cast<std::string>(op.attr("name")), compute,
          nb::cast<std::vector<ElementType>>(op.attr("output_types"))};
}

}  // namespace tenon
