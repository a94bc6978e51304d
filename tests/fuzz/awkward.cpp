#include "awkward.h"

#include <array>
#include <limits>

#include "base/numeric/elements.h"
#include "base/shape.h"

namespace tenon::fuzz {
namespace {

constexpr int64_t most_elements = 8192;
constexpr int64_t largest = std::numeric_limits<int64_t>::max();

template <typename Wide>
Tensor refit_numbers(std::vector<Wide> old, ElementType type, const Shape& shape) {
  old.resize(std::max<size_t>(old.size(), 1), 1);
  std::vector<Wide> values(element_count(shape));
  for (size_t index = 0; index < values.size(); ++index) {
    values[index] = old[index % old.size()];
  }
  return make_tensor(type, shape, values);
}

}  // namespace

Tensor refit(const Tensor& tensor, ElementType type, const Shape& shape) {
  const int64_t count = element_count(shape);
  if (count > most_elements) {
    return tensor;
  }
  if (type == ElementType::string) {
    std::vector<std::string_view> strings(count, "1");
    for (int64_t index = 0; tensor.type() == type && tensor.size() > 0 && index < count; ++index) {
      strings[index] = tensor.strings()[index % tensor.size()];
    }
    return Tensor::from_strings(shape, strings);
  }
  if (is_complex(type)) {
    Tensor zeros(type, shape);
    std::fill_n(static_cast<char*>(zeros.data()), zeros.byte_size(), 0);
    return zeros;
  }
  if (is_opaque(tensor.type())) {
    return refit_numbers<int64_t>({}, type, shape);
  }
  return is_float(tensor.type()) ? refit_numbers(elements_of<double>(tensor), type, shape)
                                 : refit_numbers(elements_of<int64_t>(tensor), type, shape);
}

int64_t Awkward::integer(int64_t old) {
  static constexpr auto extremes = std::to_array<int64_t>(
      {255, 256, 65536, 1 << 30, (int64_t{1} << 31) - 1, int64_t{1} << 31, int64_t{1} << 32,
       int64_t{1} << 40, int64_t{1} << 61, int64_t{1} << 62, largest - 1, largest, largest,
       -largest, -largest - 1, -largest - 1, -(int64_t{1} << 31), -(int64_t{1} << 62)});
  switch (below(5)) {
    case 0:
      return std::clamp(old, -largest, largest - 1) + (one_in(2) ? 1 : -1);
    case 1:
      return static_cast<int64_t>(below(3)) - 1;
    case 2:
      return static_cast<int64_t>(below(24)) - 6;
    default:
      return pick(extremes);
  }
}

float Awkward::real() {
  using Limits = std::numeric_limits<float>;
  static constexpr std::array values = {0.0F,
                                        0.5F,
                                        1.0F,
                                        2.0F,
                                        1e-9F,
                                        1e9F,
                                        3e9F,
                                        1e19F,
                                        Limits::max(),
                                        Limits::denorm_min(),
                                        Limits::infinity(),
                                        Limits::quiet_NaN()};
  return one_in(3) ? -pick(values) : pick(values);
}

int64_t Awkward::size(int64_t old) {
  static constexpr auto sizes =
      std::to_array<int64_t>({0, 0, 0, 0, 1, 1, 1, 2, 3, 4, 5, 8, 16, 17, 33, 64, 65, 130});
  return one_in(4) && old < most_elements ? old + 1 : pick(sizes);
}

ElementType Awkward::type() {
  using enum ElementType;
  static constexpr std::array usual = {float32, float16, float64, int64, int32, int8, uint8};
  const std::span<const ElementType> all = all_element_types();
  return one_in(2) ? pick(usual) : pick(all);
}

Shape Awkward::changed(Shape shape) {
  const size_t kind = shape.empty() ? 0 : below(12);
  if (kind <= 1) {
    shape.insert(shape.begin() + static_cast<int64_t>(below(shape.size() + 1)),
                 one_in(2) ? 1 : size());
  } else if (kind <= 3) {
    shape.erase(shape.begin() + static_cast<int64_t>(below(shape.size())));
  } else if (kind == 4) {
    shape.resize(below(2));
  } else if (kind == 5) {
    // An empty tensor can have any other sizes.
    pick(shape) = std::max<int64_t>(integer(), 0);
    pick(shape) = 0;
  } else if (kind == 6) {
    std::swap(pick(shape), pick(shape));
  } else {
    int64_t& axis = pick(shape);
    axis = size(axis);
  }
  return shape;
}

Tensor Awkward::with_awkward_elements(const Tensor& tensor) {
  const auto spoil = [&](auto values, auto make) {
    auto& chosen = pick(values);
    chosen = make(chosen);
    if (one_in(4)) {
      std::ranges::fill(values, chosen);
    }
    return values;
  };
  if (tensor.type() == ElementType::string) {
    static constexpr auto texts = std::to_array<std::string_view>(
        {"", " ", "a a", "-1", "1e999", "nan", "99999999999999999999", "\xff", "\xe2\x82", "é"});
    const std::vector old(tensor.strings().begin(), tensor.strings().end());
    return Tensor::from_strings(tensor.shape(), spoil(old, [&](auto) { return pick(texts); }));
  }
  if (is_float(tensor.type())) {
    return make_tensor(tensor.type(), tensor.shape(),
                       spoil(elements_of<double>(tensor), [&](double) { return real(); }));
  }
  return make_tensor(
      tensor.type(), tensor.shape(),
      spoil(elements_of<int64_t>(tensor), [&](int64_t old) { return integer(old); }));
}

Tensor Awkward::changed(const Tensor& tensor) {
  // The elements of a few numbers are likely to be sizes or indices.
  const bool is_decisive = tensor.size() <= 8 || is_integer(tensor.type());
  if (tensor.size() > 0 && !is_complex(tensor.type()) && one_in(is_decisive ? 2 : 8)) {
    return with_awkward_elements(tensor);
  }
  return one_in(4) ? refit(tensor, type(), tensor.shape())
                   : refit(tensor, tensor.type(), changed(tensor.shape()));
}

Tensor Awkward::tensor() {
  const ElementType kind = one_in(2) ? ElementType::int64 : ElementType::float32;
  return changed(make_tensor<int64_t>(kind, Shape(below(3), 1), {1}));
}

}  // namespace tenon::fuzz
