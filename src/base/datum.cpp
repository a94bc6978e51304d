#include "tenon/datum.h"

#include <array>
#include <mutex>

#include "base/error.h"

namespace tenon {
namespace {

std::vector<Datum> maps_of(const Tensor& keys, const Tensor& matrix) {
  const auto owner = std::make_shared<Tensor>(matrix);
  auto* row = static_cast<std::byte*>(owner->data());
  std::vector<Datum> maps(matrix.shape()[0]);
  for (Datum& map : maps) {
    map = Datum::map(keys, Tensor::borrow(matrix.type(), keys.shape(), row, owner));
    row += map.values().byte_size();
  }
  return maps;
}

}  // namespace

struct Datum::Parts {
  /// Of a map or a table.
  Tensor keys;
  Tensor values;
  /// Of a sequence. A table makes them when they are first asked for.
  std::vector<Datum> items;
  std::once_flag items_made;

  static std::shared_ptr<Parts> of(Tensor keys, Tensor values) {
    auto parts = std::make_shared<Parts>();
    parts->keys = std::move(keys);
    parts->values = std::move(values);
    return parts;
  }
};

Datum::Datum(Kind kind, std::shared_ptr<Parts> parts) : kind_(kind), parts_(std::move(parts)) {}

Datum Datum::sequence(std::vector<Datum> items) {
  auto parts = std::make_shared<Parts>();
  parts->items = std::move(items);
  return {Kind::sequence, std::move(parts)};
}

Datum Datum::map(Tensor keys, Tensor values) {
  if (keys.shape().size() != 1 || keys.shape() != values.shape()) {
    fail(ErrorCode::invalid_argument, "a map cannot have the keys {} and the values {}",
         keys.description(), values.description());
  }
  return {Kind::map, Parts::of(std::move(keys), std::move(values))};
}

Datum Datum::table(Tensor keys, Tensor values) {
  if (keys.shape().size() != 1 || values.shape().size() != 2 || values.shape()[1] != keys.size()) {
    fail(ErrorCode::invalid_argument, "a table cannot have the keys {} and the values {}",
         keys.description(), values.description());
  }
  return {Kind::sequence, Parts::of(std::move(keys), std::move(values))};
}

bool Datum::is_table() const {
  return kind_ == Kind::sequence && parts_->keys.type() != ElementType::undefined;
}

void Datum::require(Kind kind) const {
  static constexpr std::array names = {"nothing", "a tensor", "a sequence", "a map"};
  if (kind != kind_) {
    fail(ErrorCode::invalid_argument, "{} was expected, and there is {}",
         names[static_cast<size_t>(kind)], description());
  }
}

const Tensor& Datum::tensor() const {
  require(Kind::tensor);
  return tensor_;
}

std::span<const Datum> Datum::items() const {
  require(Kind::sequence);
  if (is_table()) {
    std::call_once(parts_->items_made, [&] { parts_->items = maps_of(keys(), values()); });
  }
  return parts_->items;
}

const Tensor& Datum::keys() const {
  require(is_table() ? Kind::sequence : Kind::map);
  return parts_->keys;
}

const Tensor& Datum::values() const {
  require(is_table() ? Kind::sequence : Kind::map);
  return parts_->values;
}

Datum Datum::clone() const {
  if (!parts_) {
    return kind_ == Kind::tensor ? Datum(tensor_.clone()) : Datum();
  }
  if (kind_ == Kind::map || is_table()) {
    return {kind_, Parts::of(keys().clone(), values().clone())};
  }
  std::vector<Datum> copies;
  copies.reserve(items().size());
  for (const Datum& item : items()) {
    copies.push_back(item.clone());
  }
  return sequence(std::move(copies));
}

std::string Datum::description() const {
  switch (kind_) {
    case Kind::tensor:
      return tensor_.description();
    case Kind::sequence:
      return fmt::format("a sequence of {}",
                         is_table() ? values().shape()[0] : std::ssize(items()));
    case Kind::map:
      return fmt::format("a map of {} entries from {} to {}", keys().size(), name_of(keys().type()),
                         name_of(values().type()));
    default:
      return "nothing";
  }
}

}  // namespace tenon
