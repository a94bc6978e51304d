#include "tenon/datum.h"

#include <array>

#include "base/error.h"

namespace tenon {

Datum Datum::sequence(std::vector<Datum> items) {
  Datum datum;
  datum.kind_ = Kind::sequence;
  datum.parts_ = std::make_shared<const std::vector<Datum>>(std::move(items));
  return datum;
}

Datum Datum::map(Tensor keys, Tensor values) {
  if (keys.shape().size() != 1 || keys.shape() != values.shape()) {
    fail(ErrorCode::invalid_argument, "a map cannot have the keys {} and the values {}",
         keys.description(), values.description());
  }
  Datum datum = sequence({std::move(keys), std::move(values)});
  datum.kind_ = Kind::map;
  return datum;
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
  return *parts_;
}

const Tensor& Datum::keys() const {
  require(Kind::map);
  return parts_->front().tensor_;
}

const Tensor& Datum::values() const {
  require(Kind::map);
  return parts_->back().tensor_;
}

Datum Datum::clone() const {
  if (!parts_) {
    return kind_ == Kind::tensor ? Datum(tensor_.clone()) : Datum();
  }
  std::vector<Datum> parts;
  parts.reserve(parts_->size());
  for (const Datum& part : *parts_) {
    parts.push_back(part.clone());
  }
  Datum copy = sequence(std::move(parts));
  copy.kind_ = kind_;
  return copy;
}

std::string Datum::description() const {
  switch (kind_) {
    case Kind::tensor:
      return tensor_.description();
    case Kind::sequence:
      return fmt::format("a sequence of {}", parts_->size());
    case Kind::map:
      return fmt::format("a map of {} entries from {} to {}", keys().size(), name_of(keys().type()),
                         name_of(values().type()));
    default:
      return "nothing";
  }
}

}  // namespace tenon
