#include "ops/framework/attribute_lists.h"

#include "base/numeric/elements.h"
#include "base/text/text.h"
#include "ops/framework/lookup.h"

namespace tenon {
namespace {

std::string listed(Names names) {
  return join({names.begin(), names.end()}, ", ");
}

struct AsTensor {
  Tensor operator()(int64_t value) const { return (*this)(Integers{value}); }
  Tensor operator()(float value) const { return (*this)(std::vector{value}); }
  Tensor operator()(const std::string& value) const { return (*this)(std::vector{value}); }
  Tensor operator()(const std::any& /*value*/) const { reject("an attribute has the wrong type"); }

  Tensor operator()(const Tensor& values) const { return reshaped(values, {values.size()}); }

  Tensor operator()(const std::vector<std::string>& values) const {
    return Tensor::from_strings({std::ssize(values)}, values);
  }

  template <typename Number>
  Tensor operator()(const std::vector<Number>& values) const {
    return Tensor::from({std::ssize(values)}, values);
  }
};

}  // namespace

Tensor list_attribute(const Attributes& attributes, std::string_view name) {
  const auto found = std::ranges::find(attributes.entries(), name, &Attributes::Entry::first);
  if (found == attributes.entries().end()) {
    reject("attribute \"{}\" is missing", name);
  }
  return std::visit(AsTensor(), found->second);
}

std::string_view given_list(const Attributes& attributes, Names names) {
  std::vector<std::string_view> given(names);
  std::erase_if(given, [&](std::string_view name) { return !attributes.has(name); });
  if (given.size() > 1) {
    std::erase_if(
        given, [&](std::string_view name) { return list_attribute(attributes, name).size() == 0; });
  }
  if (given.size() != 1) {
    reject("it needs exactly one of the attributes {}", listed(names));
  }
  return given[0];
}

std::vector<double> reals_attribute(const Attributes& attributes, std::string_view name) {
  const std::string tensor_name = std::string(name) + "_as_tensor";
  if (!attributes.has(name) && !attributes.has(tensor_name)) {
    return {};
  }
  const Tensor values = list_attribute(attributes, given_list(attributes, {name, tensor_name}));
  if (!is_float(values.type()) && !is_integer(values.type())) {
    reject("attribute \"{}\" must hold numbers, not {}", name, name_of(values.type()));
  }
  return elements_of<double>(values);
}

void require_length(std::string_view name, int64_t length, int64_t expected) {
  if (length != expected) {
    reject("attribute \"{}\" has {} values, and needs {}", name, length, expected);
  }
}

size_t position_of_word(std::string_view name, std::string_view word, Names words) {
  const auto* found = std::ranges::find(words, word);
  if (found == words.end()) {
    reject("attribute \"{}\" holds {}, which is none of {}", name, in_quotes(word), listed(words));
  }
  return found - words.begin();
}

}  // namespace tenon
