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
  std::map<std::string, size_t> counts;
  for (const std::string& option : options) {
    const auto [name, path] = split_input(inputs, option);
    for (const std::filesystem::path& file : sample_files(path_of(path))) {
      NamedTensors tensors = read_inputs(file, inputs, name, {.memory_limit = memory_limit});
      const size_t place = counts[tensors.begin()->first];
      sets.resize(std::max(sets.size(), place + 1));
      for (auto& [input, tensor] : tensors) {
        counts[input] = place + 1;
        if (!sets[place].emplace(input, std::move(tensor)).second) {
          reject("input \"" + input + "\" is given twice");
        }
      }
    }
  }
  return sets;
}

std::vector<std::filesystem::path> input_files(const std::vector<ValueInfo>& inputs,
                                               const std::string& option) {
  return sample_files(path_of(split_input(inputs, option).second));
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

void with_made_up_sizes(const std::map<std::string, size_t>& guessed,
                        const std::function<void()>& work) {
  std::string names;
  bool may_mislead = false;
  for (const auto& [name, place] : guessed) {
    names += (names.empty() ? "\"" : ", \"") + name + "\"";
    // A batch of one is a real case, and one token or one pixel is not.
    may_mislead = may_mislead || place > 0;
  }
  const std::string note = "size 1 was made up for " + names +
                           "; give real sizes with --dim AXIS=128 or --shape INPUT=2x128";
  try {
    work();
  } catch (const Error& error) {
    if (guessed.empty()) {
      throw;
    }
    throw Error(error.code(), error.what() + ("\nThe " + note));
  }
  if (may_mislead) {
    print_warnings({"the " + note});
  }
}

}  // namespace tenon::cli
