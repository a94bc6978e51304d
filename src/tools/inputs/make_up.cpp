#include <array>
#include <cstring>
#include <random>
#include <set>

#include "base/error.h"
#include "base/shape.h"
#include "base/text/text.h"
#include "tenon/inputs.h"

namespace tenon {
namespace {

/// The first bytes of an element whose value is 1. Any others are 0.
std::uint64_t bits_of_one(ElementType type) {
  using enum ElementType;
  static const std::map<ElementType, std::uint64_t> floats = {
      {float16, 0x3c00},      {bfloat16, 0x3f80},      {float8e4m3fn, 0x38},
      {float8e4m3fnuz, 0x40}, {float8e5m2, 0x3c},      {float8e5m2fnuz, 0x40},
      {float8e8m0, 0x7f},     {float6e2m3, 0x08},      {float6e3m2, 0x0c},
      {float4e2m1, 0x02},     {complex64, 0x3f800000}, {complex128, 0x3ffULL << 52}};
  return floats.contains(type) ? floats.at(type) : 1;
}

Tensor make_up(ElementType type, const Shape& shape) {
  Tensor tensor(type, shape);
  std::mt19937 generator(tensor.size());
  std::uniform_real_distribution<float> uniform(-1, 1);
  const auto random = [&] { return uniform(generator); };
  if (type == ElementType::float32) {
    std::ranges::generate(tensor.values<float>(), random);
  } else if (type == ElementType::float64) {
    std::ranges::generate(tensor.values<double>(), random);
  } else if (type == ElementType::string) {
    return Tensor::from_strings(shape, std::vector<std::string_view>(tensor.size(), "1"));
  } else {
    const std::array<std::uint64_t, 2> one = {bits_of_one(type), 0};
    for (size_t byte = 0; byte < tensor.byte_size(); byte += size_of(type)) {
      std::memcpy(static_cast<char*>(tensor.data()) + byte, one.data(), size_of(type));
    }
  }
  return tensor;
}

/// A decoder's mask covers its past and its new tokens, and exporters name that axis so.
std::optional<int64_t> chosen_size(const Axis& axis, const InputSizes& sizes) {
  const auto named = [&](const std::string& name, int64_t fallback) {
    return sizes.axes.contains(name) ? sizes.axes.at(name) : fallback;
  };
  if (axis.size || sizes.axes.contains(axis.name)) {
    return axis.size ? axis.size : named(axis.name, 1);
  }
  if (axis.name == "total_sequence_length" || axis.name.starts_with("past_sequence_length + ")) {
    return checked_add(named("past_sequence_length", 1), named("sequence_length", 1));
  }
  return axis.implied_size;
}

}  // namespace

std::map<std::string, size_t> guessed_axes(const std::vector<ValueInfo>& inputs,
                                           const InputSizes& sizes, const NamedData& data) {
  std::map<std::string, size_t> guessed;
  for (const ValueInfo& input : inputs) {
    if (!input.shape || input.wrapping.is_optional || data.contains(input.name) ||
        sizes.shapes.contains(input.name)) {
      continue;
    }
    for (size_t place = 0; place < input.shape->size(); ++place) {
      const Axis& axis = input.shape->at(place);
      if (!chosen_size(axis, sizes)) {
        guessed.emplace(axis.name.empty() ? fmt::format("{}[{}]", input.name, place) : axis.name,
                        place);
      }
    }
  }
  return guessed;
}

void make_up_inputs(const std::vector<ValueInfo>& inputs, const InputSizes& sizes,
                    NamedData& data) {
  std::map<std::string, Shape> shapes = sizes.shapes;
  std::set<std::string> axis_names;
  for (const ValueInfo& input : inputs) {
    if (input.wrapping.is_optional && !shapes.contains(input.name)) {
      continue;
    }
    Shape shape;
    for (const Axis& axis : input.shape.value_or(std::vector<Axis>())) {
      axis_names.insert(axis.name);
      shape.push_back(chosen_size(axis, sizes).value_or(1));
    }
    if (const auto given = shapes.extract(input.name)) {
      shape = given.mapped();
    } else if (!input.shape && !data.contains(input.name)) {
      fail(ErrorCode::invalid_argument, "the model gives input {} no shape; add --shape {}=SIZES",
           in_quotes(input.name), input.name);
    }
    if (!data.contains(input.name)) {
      data.emplace(input.name, make_up(input.type, shape));
    }
  }
  if (!shapes.empty()) {
    fail(ErrorCode::invalid_argument,
         "a shape is given for {}, and the model has no input of that name; see tenon inspect",
         in_quotes(shapes.begin()->first));
  }
  for (const auto& [name, size] : sizes.axes) {
    if (!axis_names.contains(name)) {
      fail(ErrorCode::invalid_argument, "{} is not the name of a free axis; see tenon inspect",
           in_quotes(name));
    }
  }
}

}  // namespace tenon
