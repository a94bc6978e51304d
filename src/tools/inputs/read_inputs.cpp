#include "base/memory/lack_of_memory.h"
#include "base/memory/memory_budget.h"
#include "base/text/text.h"
#include "formats/csv/cells.h"
#include "formats/input_files.h"
#include "formats/npy.h"
#include "onnx/graph_importer.h"
#include "onnx/import.h"
#include "tenon/inputs.h"

namespace tenon {
namespace {

/// The name of the input that a file of one tensor is for.
std::string sole_name(const std::vector<ValueInfo>& inputs, const std::string& given,
                      std::string_view own = "") {
  if (given.empty() && std::ranges::count(inputs, own, &ValueInfo::name) > 0) {
    return std::string(own);
  }
  if (given.empty() && inputs.size() != 1) {
    fail(ErrorCode::invalid_argument, "it needs the name of an input in front, as in NAME=FILE");
  }
  return given.empty() ? inputs[0].name : given;
}

NamedTensors from_archive(const NamedTensors& arrays, const std::vector<ValueInfo>& inputs,
                          const std::string& name) {
  NamedTensors chosen;
  std::vector<std::string> listed;
  for (const auto& [own, tensor] : arrays) {
    if (name.empty() ? std::ranges::count(inputs, own, &ValueInfo::name) > 0 : own == name) {
      chosen[own] = tensor;
    }
    listed.push_back(in_quotes(own));
  }
  if (chosen.empty() && arrays.size() > 1) {
    fail(ErrorCode::invalid_argument, "none of its arrays is named after the input: it has {}",
         join(listed, ", "));
  }
  return chosen.empty() ? NamedTensors{{sole_name(inputs, name), arrays.begin()->second}} : chosen;
}

NamedTensors from_tensor_message(std::string_view bytes, const std::vector<ValueInfo>& inputs,
                                 const std::string& name) {
  onnx::TensorReader reader;
  try {
    bytes = reader.checked(bytes, onnx::Content::tensor);
  } catch (const Error& error) {
    fail(error.code(), "it is cut short, or is not an ONNX TensorProto: {}", error.what());
  }
  return {{sole_name(inputs, name, onnx::TensorReader::name_of_tensor(bytes)),
           reader.read_tensor(bytes).clone()}};
}

NamedTensors from_table(const MappedFile& file, std::vector<ValueInfo> inputs,
                        const std::string& name) {
  std::erase_if(inputs,
                [&](const ValueInfo& input) { return !name.empty() && input.name != name; });
  if (inputs.empty()) {
    fail(ErrorCode::invalid_argument, "the model has no input {}", in_quotes(name));
  }
  return parse_csv(file.bytes(), inputs, &file);
}

}  // namespace

std::vector<ValueInfo> inputs_of(const std::filesystem::path& model,
                                 const SessionOptions& options) {
  return onnx::read_model(model, options).inputs;
}

NamedTensors read_inputs(const std::filesystem::path& file, const std::vector<ValueInfo>& inputs,
                         const std::string& name, const SessionOptions& options) {
  const std::shared_ptr<Account> account =
      options.memory_limit > 0
          ? std::make_shared<Account>(std::make_shared<MemoryBudget>(*options.memory_limit))
          : nullptr;
  const AccountScope scope(account.get());
  const MappedFile mapped(file);
  const std::string_view bytes = mapped.bytes();
  const std::string extension = csv::folded(file.extension().string());
  NamedTensors tensors;
  const auto read = [&] {
    if (bytes.starts_with(npy_magic)) {
      tensors[sole_name(inputs, name)] = parse_npy(bytes);
    } else if (bytes.starts_with("PK\3\4") || extension == "_npz") {
      tensors = from_archive(parse_npz(bytes), inputs, name);
    } else if (extension == "_pb") {
      tensors = from_tensor_message(bytes, inputs, name);
    } else if (extension == "_csv" || extension == "_tsv" || extension == "_txt") {
      tensors = from_table(mapped, inputs, name);
    } else {
      fail(ErrorCode::damaged_file,
           "it is not a .npy file or a .npz file, and its name ends in none of .pb, .csv, .tsv and "
           ".txt");
    }
  };
  onnx::at_place("cannot read " + in_quotes(file.string()),
                 [&] { reporting_lack_of_memory(read); });
  return tensors;
}

}  // namespace tenon
