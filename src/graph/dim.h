#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "base/types.h"

namespace tenon {

/// An axis of one of the graph's inputs.
struct InputAxis {
  size_t input = 0;
  size_t axis = 0;
};

/// An integer that may depend on the sizes of the graph's inputs: a size, or an element of a shape
/// tensor. It is kept as a polynomial in a canonical form, so `==` is true only for two Dims that
/// are equal in every run, and false says nothing unless both are constant.
///
/// Shape rules are written once, over Dim. At load they see symbols, and for a plan, constants.
class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}

  /// Each free axis is a symbol of its own. Files give one name to axes that differ in use, so the
  /// name is only for messages.
  static Dim of_input(InputAxis source, std::string name);
  /// A size that depends on a run's data, and so equals no other Dim.
  static Dim unknown_size();
  /// Likewise, but it may be negative.
  static Dim unknown_value();

  bool is_constant() const { return terms_ == nullptr; }
  /// Only for a constant.
  int64_t value() const { return constant_; }
  /// True only if that is so in every run.
  bool is_nonnegative() const;

  /// The axis, if this Dim is exactly the size of one.
  std::optional<InputAxis> as_input_axis() const;
  /// Adds the inputs whose sizes this Dim reads. Returns false if it depends on data too.
  bool collect_inputs(std::set<size_t>& inputs) const;
  /// Only for a Dim that does not depend on data.
  int64_t evaluate(FunctionRef<int64_t(InputAxis)> size_of_axis) const;

  /// For people, with the file's names.
  std::string to_string() const;
  /// Equal for equal Dims, and for no others.
  std::string key() const;

  friend bool operator==(const Dim& left, const Dim& right);
  friend Dim operator+(const Dim& left, const Dim& right);
  friend Dim operator*(const Dim& left, const Dim& right);
  friend Dim floor_div(const Dim& dividend, const Dim& divisor);
  friend Dim min(const Dim& left, const Dim& right);
  friend Dim max(const Dim& left, const Dim& right);
  friend Dim broadcast(const Dim& left, const Dim& right);
  friend Dim unless_zero(const Dim& preferred, const Dim& fallback);

 private:
  enum class Kind : std::uint8_t;
  struct Factor;
  struct Term;

  static Dim of_factor(Factor factor);
  static Dim of_function(Kind kind, std::vector<Dim> arguments, bool nonnegative);
  static Dim of_terms(std::vector<Term> terms);
  std::vector<Term> all_terms() const;
  const Factor* as_factor() const;
  std::optional<Dim> divide_exactly(const Dim& divisor) const;
  std::string write(bool for_people) const;

  int64_t constant_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;  // Those with symbols, sorted; null if none.
};

using Dims = std::vector<Dim>;

Dim operator-(const Dim& left, const Dim& right);
Dim floor_div(const Dim& dividend, const Dim& divisor);
Dim ceil_div(const Dim& dividend, const Dim& divisor);
Dim min(const Dim& left, const Dim& right);
Dim max(const Dim& left, const Dim& right);
/// The size that two sizes broadcast to, given that they can.
Dim broadcast(const Dim& left, const Dim& right);
/// `preferred`, or `fallback` where that is 0.
Dim unless_zero(const Dim& preferred, const Dim& fallback);

/// True if the two are constants that differ.
bool known_to_differ(const Dim& left, const Dim& right);

Dim product(std::span<const Dim> dims);

/// The values, if all are constant.
std::optional<std::vector<int64_t>> as_constants(const Dims& dims);

std::string to_string(const Dims& dims);

}  // namespace tenon
