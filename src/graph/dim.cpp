#include "graph/dim.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <map>

#include "base/error.h"
#include "base/shape.h"
#include "base/text/text.h"

namespace tenon {
namespace {

// An expression past these sizes becomes an unknown, which bounds the cost of every operation.
constexpr size_t max_key_length = 512;
constexpr size_t max_terms = 16;
constexpr size_t max_degree = 16;

std::string fresh_key() {
  static std::atomic<int64_t> serial = 0;
  return fmt::format("?{}", serial++);
}

}  // namespace

enum class Dim::Kind : std::uint8_t { input, unknown, floor_div, min, max, broadcast, unless_zero };

/// What a polynomial treats as a variable: a symbol, or a function that it cannot simplify.
struct Dim::Factor {
  Kind kind = Kind::unknown;
  bool nonnegative = false;
  InputAxis source{};
  Dims arguments{};
  std::string key{};
  std::string text{};
};

struct Dim::Term {
  using Factors = std::vector<std::shared_ptr<const Factor>>;

  int64_t coefficient = 0;
  Factors factors;  // Sorted by key.

  static const std::string& key_of(const std::shared_ptr<const Factor>& factor) {
    return factor->key;
  }
  bool is_before(const Term& other) const {
    return std::ranges::lexicographical_compare(factors, other.factors, {}, key_of, key_of);
  }
  bool is_like(const Term& other) const {
    return std::ranges::equal(factors, other.factors, {}, key_of, key_of);
  }
};

Dim Dim::of_factor(Factor factor) {
  return of_terms({{1, {std::make_shared<const Factor>(std::move(factor))}}});
}

Dim Dim::of_input(InputAxis source, std::string name) {
  return of_factor({.kind = Kind::input,
                    .nonnegative = true,
                    .source = source,
                    .key = fmt::format("i{}.{}", source.input, source.axis),
                    .text = name.empty() ? "?" : std::move(name)});
}

Dim Dim::unknown_size() {
  return of_factor({.nonnegative = true, .key = fresh_key(), .text = "?"});
}

Dim Dim::unknown_value() {
  return of_factor({.key = fresh_key(), .text = "?"});
}

Dim Dim::of_function(Kind kind, Dims arguments, bool nonnegative) {
  std::string key = fmt::format("f{}(", static_cast<int>(kind));
  for (const Dim& argument : arguments) {
    key += argument.key() + ",";
  }
  if (key.size() > max_key_length) {
    return nonnegative ? unknown_size() : unknown_value();
  }
  // Sizes that broadcast are nearly always equal, so any one of them names the result well.
  std::string text = kind == Kind::broadcast ? arguments.back().to_string() : "?";
  return of_factor({kind, nonnegative, {}, std::move(arguments), key + ")", std::move(text)});
}

Dim Dim::of_terms(std::vector<Term> terms) {
  std::ranges::sort(terms, &Term::is_before);
  Dim sum;
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.size() > max_degree) {
      return unknown_value();
    }
    if (term.factors.empty()) {
      sum.constant_ = checked_add(sum.constant_, term.coefficient);
    } else if (!merged.empty() && merged.back().is_like(term)) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (merged.size() > max_terms) {
    return unknown_value();
  }
  if (!merged.empty()) {
    sum.terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
  }
  return sum;
}

std::vector<Dim::Term> Dim::all_terms() const {
  std::vector<Term> terms = terms_ ? *terms_ : std::vector<Term>();
  if (constant_ != 0) {
    terms.push_back({constant_, {}});
  }
  return terms;
}

const Dim::Factor* Dim::as_factor() const {
  if (!terms_ || constant_ != 0 || terms_->size() != 1) {
    return nullptr;
  }
  const Term& term = terms_->front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

bool Dim::is_nonnegative() const {
  if (is_constant() || constant_ < 0) {
    return constant_ >= 0;
  }
  return std::ranges::all_of(*terms_, [](const Term& term) {
    return term.coefficient > 0 && std::ranges::all_of(term.factors, &Factor::nonnegative);
  });
}

std::optional<InputAxis> Dim::as_input_axis() const {
  const Factor* factor = as_factor();
  if (factor == nullptr || factor->kind != Kind::input) {
    return std::nullopt;
  }
  return factor->source;
}

bool Dim::collect_inputs(std::set<size_t>& inputs) const {
  bool known = true;
  for (const Term& term : all_terms()) {
    for (const auto& factor : term.factors) {
      known = known && factor->kind != Kind::unknown;
      if (factor->kind == Kind::input) {
        inputs.insert(factor->source.input);
      }
      for (const Dim& argument : factor->arguments) {
        known = argument.collect_inputs(inputs) && known;
      }
    }
  }
  return known;
}

int64_t Dim::evaluate(FunctionRef<int64_t(InputAxis)> size_of_axis) const {
  if (is_constant()) {
    return constant_;
  }
  const auto value_of = [&](const Factor& factor) {
    if (factor.kind == Kind::input) {
      return Dim(size_of_axis(factor.source));
    }
    using Function = Dim (*)(const Dim&, const Dim&);
    static constexpr std::array<Function, 5> functions = {floor_div, min, max, broadcast,
                                                          unless_zero};
    const Function function =
        functions.at(static_cast<size_t>(factor.kind) - static_cast<size_t>(Kind::floor_div));
    Dim result = factor.arguments[0].evaluate(size_of_axis);
    for (size_t i = 1; i < factor.arguments.size(); ++i) {
      result = function(result, factor.arguments[i].evaluate(size_of_axis));
    }
    return result;
  };
  Dim sum = constant_;
  for (const Term& term : *terms_) {
    Dim value = term.coefficient;
    for (const auto& factor : term.factors) {
      value = value * value_of(*factor);
    }
    sum = sum + value;
  }
  return sum.value();
}

std::string Dim::write(bool for_people) const {
  std::vector<std::string> terms;
  for (const Term& term : all_terms()) {
    std::vector<std::string> factors;
    if (term.coefficient != 1 || term.factors.empty()) {
      factors.push_back(std::to_string(term.coefficient));
    }
    for (const auto& factor : term.factors) {
      factors.push_back(for_people ? factor->text : factor->key);
    }
    terms.push_back(join(factors, "*"));
  }
  return terms.empty() ? "0" : join(terms, "+");
}

std::string Dim::to_string() const {
  const std::string text = write(true);
  return text.find('?') == std::string::npos ? text : "?";
}

std::string Dim::key() const {
  const Factor* factor = as_factor();
  return factor != nullptr ? factor->key : write(false);
}

bool operator==(const Dim& left, const Dim& right) {
  if (left.constant_ != right.constant_ || left.is_constant() != right.is_constant()) {
    return false;
  }
  const auto same = [](const Dim::Term& one, const Dim::Term& other) {
    return one.coefficient == other.coefficient && one.is_like(other);
  };
  return left.terms_ == right.terms_ || std::ranges::equal(*left.terms_, *right.terms_, same);
}

Dim operator+(const Dim& left, const Dim& right) {
  if (left.is_constant() && right.is_constant()) {
    return checked_add(left.value(), right.value());
  }
  std::vector<Dim::Term> terms = left.all_terms();
  std::ranges::move(right.all_terms(), std::back_inserter(terms));
  return Dim::of_terms(std::move(terms));
}

Dim operator-(const Dim& left, const Dim& right) {
  return left + right * -1;
}

Dim operator*(const Dim& left, const Dim& right) {
  if (left.is_constant() && right.is_constant()) {
    return checked_multiply(left.value(), right.value());
  }
  std::vector<Dim::Term> terms;
  for (const Dim::Term& one : left.all_terms()) {
    for (const Dim::Term& other : right.all_terms()) {
      Dim::Term term{checked_multiply(one.coefficient, other.coefficient), {}};
      std::ranges::merge(one.factors, other.factors, std::back_inserter(term.factors), {},
                         Dim::Term::key_of, Dim::Term::key_of);
      terms.push_back(std::move(term));
    }
  }
  return Dim::of_terms(std::move(terms));
}

std::optional<Dim> Dim::divide_exactly(const Dim& divisor) const {
  const std::vector<Term> divisor_terms = divisor.all_terms();
  if (divisor_terms.size() != 1 || divisor_terms[0].coefficient <= 0) {
    return std::nullopt;
  }
  const Term& by = divisor_terms[0];
  std::vector<Term> quotient;
  for (const Term& term : all_terms()) {
    Term part{term.coefficient / by.coefficient, {}};
    std::ranges::set_difference(term.factors, by.factors, std::back_inserter(part.factors), {},
                                Term::key_of, Term::key_of);
    if (term.coefficient % by.coefficient != 0 ||
        part.factors.size() + by.factors.size() != term.factors.size()) {
      return std::nullopt;
    }
    quotient.push_back(std::move(part));
  }
  return of_terms(std::move(quotient));
}

Dim floor_div(const Dim& dividend, const Dim& divisor) {
  if (divisor == 0) {
    fail(ErrorCode::invalid_argument, "a size is divided by zero");
  }
  if (divisor == -1) {
    return dividend * -1;
  }
  if (dividend.is_constant() && divisor.is_constant()) {
    const int64_t remainder = dividend.value() % divisor.value();
    const bool rounded_up = remainder != 0 && (remainder < 0) != (divisor.value() < 0);
    return dividend.value() / divisor.value() - (rounded_up ? 1 : 0);
  }
  if (const std::optional<Dim> quotient = dividend.divide_exactly(divisor)) {
    return *quotient;
  }
  return Dim::of_function(Dim::Kind::floor_div, {dividend, divisor},
                          dividend.is_nonnegative() && divisor.is_nonnegative());
}

Dim ceil_div(const Dim& dividend, const Dim& divisor) {
  return floor_div(dividend + (divisor - 1), divisor);
}

namespace {

/// True only if left <= right in every run.
bool is_at_most(const Dim& left, const Dim& right) {
  if (left.is_constant() && right.is_constant()) {
    return left.value() <= right.value();
  }
  return (right - left).is_nonnegative();
}

}  // namespace

Dim min(const Dim& left, const Dim& right) {
  if (is_at_most(left, right)) {
    return left;
  }
  if (is_at_most(right, left)) {
    return right;
  }
  return Dim::of_function(Dim::Kind::min, {left, right},
                          left.is_nonnegative() && right.is_nonnegative());
}

Dim max(const Dim& left, const Dim& right) {
  if (is_at_most(left, right)) {
    return right;
  }
  if (is_at_most(right, left)) {
    return left;
  }
  return Dim::of_function(Dim::Kind::max, {left, right},
                          left.is_nonnegative() || right.is_nonnegative());
}

Dim broadcast(const Dim& left, const Dim& right) {
  if (left == right || right == 1 || (left.is_constant() && left != 1)) {
    return left;
  }
  if (left == 1 || right.is_constant()) {
    return right;
  }
  // A flat, sorted set, so that broadcasting with a member again changes nothing.
  std::map<std::string, Dim> by_key;
  for (const Dim& side : {left, right}) {
    const Dim::Factor* factor = side.as_factor();
    const bool is_set = factor != nullptr && factor->kind == Dim::Kind::broadcast;
    for (const Dim& member : is_set ? std::span(factor->arguments) : std::span(&side, 1)) {
      by_key.emplace(member.key(), member);
    }
  }
  Dims members;
  members.reserve(by_key.size());
  for (const auto& [key, member] : by_key) {
    members.push_back(member);
  }
  return Dim::of_function(Dim::Kind::broadcast, std::move(members), true);
}

Dim unless_zero(const Dim& preferred, const Dim& fallback) {
  if (preferred == 0) {
    return fallback;
  }
  if (preferred.is_constant() || preferred == fallback) {
    return preferred;
  }
  // The fallback may be 0 whenever it is needed. Without this, a size would grow with each layer
  // that reshapes by it. A broadcast is 0 just if one of its members is.
  const auto members_of = [](const Dim& size) {
    const Dim::Factor* factor = size.as_factor();
    const bool is_set = factor != nullptr && factor->kind == Dim::Kind::broadcast;
    return is_set ? std::span(factor->arguments) : std::span(&size, 1);
  };
  const auto zeroes_fallback = [&](const Dim& member) {
    return std::ranges::any_of(members_of(fallback), [&](const Dim& other) {
      return other.divide_exactly(member).has_value();
    });
  };
  if (fallback.divide_exactly(preferred) ||
      std::ranges::all_of(members_of(preferred), zeroes_fallback)) {
    return preferred;
  }
  return Dim::of_function(Dim::Kind::unless_zero, {preferred, fallback},
                          preferred.is_nonnegative() && fallback.is_nonnegative());
}

bool known_to_differ(const Dim& left, const Dim& right) {
  return left.is_constant() && right.is_constant() && left.value() != right.value();
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) {
    result = result * dim;
  }
  return result;
}

std::optional<std::vector<int64_t>> as_constants(const Dims& dims) {
  std::vector<int64_t> values;
  values.reserve(dims.size());
  for (const Dim& dim : dims) {
    if (!dim.is_constant()) {
      return std::nullopt;
    }
    values.push_back(dim.value());
  }
  return values;
}

std::string to_string(const Dims& dims) {
  std::vector<std::string> sizes;
  for (const Dim& dim : dims) {
    sizes.push_back(dim.to_string());
  }
  return "[" + join(sizes, ",") + "]";
}

}  // namespace tenon
