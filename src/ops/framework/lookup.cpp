#include "ops/framework/lookup.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "base/numeric/elements.h"
#include "ops/framework/inference.h"

namespace tenon {
namespace {

/// Integers that are equal just where the numbers match.
CountedVector<int64_t> codes_of(const Tensor& numbers, Run run) {
  CountedVector<int64_t> codes(run.count);
  if (!is_float(numbers.type())) {
    load_elements(numbers.type(), numbers.data(), run, codes.data());
    return codes;
  }
  CountedVector<double> values(run.count);
  load_elements(numbers.type(), numbers.data(), run, values.data());
  std::ranges::transform(values, codes.begin(), [](double number) {
    // Adding zero turns -0 into +0.
    return std::bit_cast<int64_t>(std::isnan(number) ? std::nan("") : number + 0.0);
  });
  return codes;
}

int64_t hash_of(std::string_view text) {
  return static_cast<int64_t>(std::hash<std::string_view>()(text));
}

/// `width` is a constant for the usual sizes, so that copying an element takes no call.
template <typename Width>
void copy_picked(const std::byte* entries, std::span<const int64_t> positions, const void* fallback,
                 std::byte* target, Width width) {
  InterruptionPoll poll;
  for (const int64_t position : positions) {
    poll.count();
    std::memcpy(target, position == absent ? fallback : entries + position * width, width);
    target += width;
  }
}

}  // namespace

KeyIndex::KeyIndex(Tensor keys) : keys_(std::move(keys)), table_(keys_.size()) {
  if (type() == ElementType::string) {
    const std::span<const std::string_view> texts = keys_.strings();
    for (int64_t position = 0; position < size(); ++position) {
      const auto matches = [&](int64_t other) { return texts[other] == texts[position]; };
      table_.enter(hash_of(texts[position]), matches) = position;
    }
  } else if (is_float(type()) || is_integer(type())) {
    const CountedVector<int64_t> codes = codes_of(keys_, {.count = size()});
    for (int64_t position = 0; position < size(); ++position) {
      table_.enter(codes[position], HashTable::any) = position;
    }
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

CountedVector<int64_t> KeyIndex::find(const Tensor& elements) const {
  require_comparable(elements.type());
  return find(elements, 0, elements.size());
}

CountedVector<int64_t> KeyIndex::find(const Tensor& elements, int64_t first, int64_t count) const {
  if (type() != ElementType::string) {
    CountedVector<int64_t> codes = codes_of(elements, {first, count});
    InterruptionPoll poll;
    for (int64_t& code : codes) {
      poll.count();
      code = table_.find(code, HashTable::any);
    }
    return codes;
  }
  const std::span<const std::string_view> keys = keys_.strings();
  const std::span<const std::string_view> texts = elements.strings().subspan(first, count);
  CountedVector<int64_t> positions(count);
  InterruptionPoll poll;
  for (int64_t index = 0; index < count; ++index) {
    poll.count();
    const std::string_view text = texts[index];
    const auto matches = [&](int64_t position) { return keys[position] == text; };
    positions[index] = table_.find(hash_of(text), matches);
  }
  return positions;
}

Tensor pick(const Tensor& table, std::span<const int64_t> positions, Shape shape,
            const Tensor* fallback) {
  Tensor picked(table.type(), std::move(shape));
  static constexpr std::array<std::byte, 16> zero{};  // As wide as any element.
  const auto copy = [&](auto width) {
    copy_picked(static_cast<const std::byte*>(table.data()), positions,
                fallback != nullptr ? fallback->data() : zero.data(),
                static_cast<std::byte*>(picked.data()), width);
  };
  if (const size_t width = size_of(table.type()); width == 8) {
    copy(std::integral_constant<size_t, 8>());
  } else if (width == 4) {
    copy(std::integral_constant<size_t, 4>());
  } else {
    copy(width);
  }
  // Strings still point into the table's text.
  return table.type() == ElementType::string ? picked.clone() : picked;
}

Tensor reshaped(Tensor tensor, Shape shape) {
  const auto owner = std::make_shared<Tensor>(std::move(tensor));
  return Tensor::borrow(owner->type(), std::move(shape), owner->data(), owner);
}

}  // namespace tenon
