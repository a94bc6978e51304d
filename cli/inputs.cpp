// The tensors that a subcommand runs a model on: from files, or made up.

#include <array>
#include <charconv>
#include <cstring>
#include <map>
#include <random>
#include <set>

#include "commands.h"

namespace tenon::cli {
namespace {

[[noreturn]] void reject(const std::string& message) {
  throw Error(ErrorCode::invalid_argument, message);
}

/// The name and the file of an --input. Either may hold a "=", so the model's names decide.
std::pair<std::string, std::string> split_input(const Session& session, const std::string& option) {
  for (const ValueInfo& input : session.inputs()) {
    if (option.starts_with(input.name + "=")) {
      return {input.name, option.substr(input.name.size() + 1)};
    }
  }
  if (const size_t equals = option.find('='); equals != std::string::npos) {
    return {option.substr(0, equals), option.substr(equals + 1)};
  }
  if (session.inputs().size() != 1) {
    reject("--input " + option + " needs the name of an input in front, as in NAME=" + option);
  }
  return {session.inputs()[0].name, option};
}

/// Options of the form NAME=2x128.
std::map<std::string, Shape> parse_sizes(const std::vector<std::string>& options) {
  std::map<std::string, Shape> sizes;
  for (const std::string& option : options) {
    const size_t equals = option.rfind('=');
    Shape shape;
    const char* end = option.data() + option.size();
    for (const char* at = equals == std::string::npos ? end : option.data() + equals; at < end;) {
      const auto [next, error] = std::from_chars(at + 1, end, shape.emplace_back());
      if (error != std::errc() || shape.back() < 0 ||
          (next < end && *next != 'x' && *next != ',')) {
        shape.clear();
        break;
      }
      at = next;
    }
    if (shape.empty()) {
      reject("cannot read the sizes in \"" + option + "\"; write NAME=128 or NAME=2x128");
    }
    sizes[option.substr(0, equals)] = shape;
  }
  return sizes;
}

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

/// float32 and float64 are random, and everything else is 1: a valid token, and a mask that hides
/// nothing.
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

}  // namespace

NamedData read_inputs(const Session& session, const Request& request) {
  for (const ValueInfo& input : session.inputs()) {
    if (input.wrapping.container != Wrapping::Container::none && !input.wrapping.is_optional) {
      reject("input \"" + input.name + "\" is a " + input.description() +
             ", which a .npy file cannot hold; run this model from Python or C++");
    }
  }
  NamedData inputs;
  for (const std::string& option : request.inputs) {
    const auto [name, file] = split_input(session, option);
    if (!inputs.emplace(name, read_npy(file)).second) {
      reject("input \"" + name + "\" is given twice");
    }
  }
  return inputs;
}

void make_up_inputs(const Session& session, const Request& request, NamedData& inputs) {
  const std::map<std::string, Shape> dims = parse_sizes(request.dims);
  std::map<std::string, Shape> shapes = parse_sizes(request.shapes);
  std::set<std::string> axis_names;
  for (const ValueInfo& input : session.inputs()) {
    if (input.wrapping.is_optional && !shapes.contains(input.name)) {
      continue;
    }
    Shape shape;
    for (const Axis& axis : input.shape.value_or(std::vector<Axis>())) {
      axis_names.insert(axis.name);
      shape.push_back(axis.size.value_or(dims.contains(axis.name) ? dims.at(axis.name)[0] : 1));
    }
    if (const auto given = shapes.extract(input.name)) {
      shape = given.mapped();
    } else if (!input.shape && !inputs.contains(input.name)) {
      reject("the model gives input \"" + input.name + "\" no shape; add --shape " + input.name +
             "=SIZES");
    }
    if (!inputs.contains(input.name)) {
      inputs.emplace(input.name, make_up(input.type, shape));
    }
  }
  if (!shapes.empty()) {
    reject("--shape: the model has no input \"" + shapes.begin()->first + "\"; see tenon inspect");
  }
  for (const auto& [name, sizes] : dims) {
    if (!axis_names.contains(name) || sizes.size() != 1) {
      reject("--dim takes the name of a free axis and one size, and \"" + name +
             "\" is not that; see tenon inspect");
    }
  }
}

}  // namespace tenon::cli
