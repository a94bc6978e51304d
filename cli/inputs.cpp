// The tensors that a subcommand runs a model on, and the sizes of those that are made up.

#include <charconv>
#include <map>

#include "commands.h"

namespace tenon::cli {
namespace {

[[noreturn]] void reject(const std::string& message) {
  throw Error(ErrorCode::invalid_argument, message);
}

/// The name and the file of an --input. Either may hold a "=", so the model's names decide.
std::pair<std::string, std::string> split_input(const std::vector<ValueInfo>& inputs,
                                                const std::string& option) {
  for (const ValueInfo& input : inputs) {
    if (option.starts_with(input.name + "=")) {
      return {input.name, option.substr(input.name.size() + 1)};
    }
  }
  const size_t equals = option.find('=');
  if (std::error_code ignored;
      equals == std::string::npos || std::filesystem::exists(path_of(option), ignored)) {
    return {"", option};
  }
  return {option.substr(0, equals), option.substr(equals + 1)};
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

}  // namespace

std::vector<NamedTensors> read_input_sets(const std::vector<ValueInfo>& inputs,
                                          const std::vector<std::string>& options,
                                          std::optional<std::int64_t> memory_limit) {
  std::vector<NamedTensors> sets;
  for (const std::string& option : options) {
    const auto [name, file] = split_input(inputs, option);
    NamedTensors tensors = read_inputs(path_of(file), inputs, name, {.memory_limit = memory_limit});
    if (sets.empty() || sets.back().contains(tensors.begin()->first)) {
      sets.emplace_back();
    }
    sets.back().merge(tensors);
    if (!tensors.empty()) {
      reject("input \"" + tensors.begin()->first + "\" is given twice");
    }
  }
  return sets;
}

std::filesystem::path input_file(const std::vector<ValueInfo>& inputs, const std::string& option) {
  return path_of(split_input(inputs, option).second);
}

NamedData read_given_inputs(const std::vector<ValueInfo>& inputs, const Request& request) {
  for (const ValueInfo& input : inputs) {
    if (input.wrapping.container != Wrapping::Container::none && !input.wrapping.is_optional) {
      reject("input \"" + input.name + "\" is a " + input.description() +
             ", which a .npy file cannot hold; run this model from Python or C++");
    }
  }
  NamedData data;
  for (const NamedTensors& set :
       read_input_sets(inputs, request.inputs, request.options.memory_limit)) {
    for (const auto& [name, tensor] : set) {
      if (!data.emplace(name, tensor).second) {
        reject("input \"" + name + "\" is given twice");
      }
    }
  }
  return data;
}

InputSizes sizes_of(const Request& request) {
  InputSizes sizes{{}, parse_sizes(request.shapes)};
  for (const auto& [name, shape] : parse_sizes(request.dims)) {
    if (shape.size() != 1) {
      reject("--dim takes the name of a free axis and one size, as in " + name + "=8");
    }
    sizes.axes[name] = shape[0];
  }
  return sizes;
}

}  // namespace tenon::cli
