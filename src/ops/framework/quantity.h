#pragma once

#include "ops/framework/builder.h"

namespace tenon {

/// A value of the graph. Arithmetic on it adds nodes.
struct Quantity {
  Builder* builder;
  Value* value;

  Quantity constant(double number) const {
    return {builder, builder->scalar(value->fact.type, number)};
  }
  Quantity with(std::string_view name, Quantity other) const {
    return {builder, builder->add(name, {value, other.value})};
  }
  Quantity cast(ElementType type) const { return {builder, builder->cast(value, type)}; }
  Quantity through(std::string_view name) const { return {builder, builder->add(name, {value})}; }
  Quantity root() const { return through("Sqrt"); }

  Quantity operator+(Quantity other) const { return with("Add", other); }
  Quantity operator-(Quantity other) const { return with("Sub", other); }
  Quantity operator*(Quantity other) const { return with("Mul", other); }
  Quantity operator/(Quantity other) const { return with("Div", other); }
  Quantity operator+(double number) const { return *this + constant(number); }
  Quantity operator*(double number) const { return number == 1 ? *this : *this * constant(number); }
};

}  // namespace tenon
