#include "ops/core/lookup.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "base/elements.h"
#include "ops/core/inference.h"

namespace tenon {
namespace {

/// Integers that are equal just where the numbers match.
Integers codes_of(const Tensor& numbers) {
  if (!is_float(numbers.type())) {
    return elements_of<int64_t>(numbers);
  }
  Integers codes;
  codes.reserve(numbers.size());
  for (const double number : elements_of<double>(numbers)) {
    // Adding zero turns -0 into +0.
    const double plain = std::isnan(number) ? std::nan("") : number + 0.0;
    codes.push_back(std::bit_cast<int64_t>(plain));
  }
  return codes;
}

template <typename Map, typename Keys>
void fill_index(Map& index, const Keys& keys) {
  index.reserve(keys.size());
  for (int64_t position = 0; position < std::ssize(keys); ++position) {
    index[keys[position]] = position;
  }
}

template <typename Map, typename Elements>
Integers find_all(const Map& index, const Elements& elements) {
  Integers positions;
  positions.reserve(elements.size());
  for (const auto& element : elements) {
    const auto found = index.find(element);
    positions.push_back(found == index.end() ? absent : found->second);
  }
  return positions;
}

}  // namespace

KeyIndex::KeyIndex(Tensor keys) : keys_(std::move(keys)) {
  if (type() == ElementType::string) {
    fill_index(strings_, keys_.strings());
  } else if (is_float(type()) || is_integer(type())) {
    fill_index(numbers_, codes_of(keys_));
  } else {
    reject("its keys must be numbers or strings, not {}", name_of(type()));
  }
}

void KeyIndex::require_comparable(ElementType other) const {
  const bool are_floats = is_float(other) && is_float(type());
  const bool are_integers = is_integer(other) && is_integer(type());
  if (other != type() && !are_floats && !are_integers) {
    reject("it cannot look {} up among keys of {}; add a Cast", name_of(other), name_of(type()));
  }
}

Integers KeyIndex::find(const Tensor& elements) const {
  require_comparable(elements.type());
  if (type() == ElementType::string) {
    return find_all(strings_, elements.strings());
  }
  return find_all(numbers_, codes_of(elements));
}

Tensor pick(const Tensor& table, const Integers& positions, Shape shape, const Tensor* fallback) {
  Tensor picked(table.type(), std::move(shape));
  const size_t width = size_of(table.type());
  const auto* entries = static_cast<const std::byte*>(table.data());
  auto* target = static_cast<std::byte*>(picked.data());
  for (const int64_t position : positions) {
    if (position != absent) {
      std::memcpy(target, entries + position * width, width);
    } else if (fallback != nullptr) {
      std::memcpy(target, fallback->data(), width);
    } else {
      std::memset(target, 0, width);
    }
    target += width;
  }
  // Strings still point into the table's text.
  return table.type() == ElementType::string ? picked.clone() : picked;
}

Tensor reshaped(Tensor tensor, Shape shape) {
  const auto owner = std::make_shared<Tensor>(std::move(tensor));
  return Tensor::borrow(owner->type(), std::move(shape), owner->data(), owner);
}

}  // namespace tenon
