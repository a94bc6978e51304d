#pragma once

// For operators whose attributes are a whole model or table. Their `import` hook checks those
// once, and leaves in their place the form that a run needs.

#include <memory>

#include "ops/framework/inference.h"

namespace tenon {

using Names = std::initializer_list<std::string_view>;

/// A list or a tensor, as a tensor of one axis. A single value counts as a list of one.
Tensor list_attribute(const Attributes& attributes, std::string_view name);

/// The name of the one among these lists that is given. Throws unless there is just one, not
/// counting empty lists beside it.
std::string_view given_list(const Attributes& attributes, Names names);

/// The numbers of the list `name` or of the tensor `name`_as_tensor; none if both are absent.
std::vector<double> reals_attribute(const Attributes& attributes, std::string_view name);

/// Throws unless the list `name`, which has `length` values, has `expected`.
void require_length(std::string_view name, int64_t length, int64_t expected);

/// The position of `word`, which is a value of the attribute `name`, among `words`.
size_t position_of_word(std::string_view name, std::string_view word, Names words);

/// A text attribute as an enumeration, whose values `words` spell in order. The first is the
/// default.
template <typename Enumeration>
Enumeration choice_attribute(const Attributes& attributes, std::string_view name, Names words) {
  const bool is_given = attributes.has(name);
  return static_cast<Enumeration>(
      is_given ? position_of_word(name, attributes.required<std::string>(name), words) : 0);
}

/// Attributes that hold nothing but `form`.
template <typename Form>
Attributes prepare(Form form) {
  return {{"prepared", std::any(std::make_shared<const Form>(std::move(form)))}};
}

/// What prepare() was given.
template <typename Form>
const Form& prepared(const Attributes& attributes) {
  return **attributes.attached<std::shared_ptr<const Form>>("prepared");
}

}  // namespace tenon
