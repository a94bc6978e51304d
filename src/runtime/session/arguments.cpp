#include "runtime/session/arguments.h"

#include <unordered_set>

#include "base/error.h"
#include "base/shape.h"
#include "base/text/text.h"

namespace tenon {
namespace {

using Container = Wrapping::Container;

std::string list_of(const std::vector<ValueInfo>& infos) {
  std::vector<std::string> entries;
  entries.reserve(infos.size());
  for (const ValueInfo& info : infos) {
    entries.push_back(in_quotes(info.name) + " " + info.description());
  }
  return entries.empty() ? "nothing" : join(entries, ", ");
}

/// What is wrong with a tensor as this input, or "".
std::string fault_of(const ValueInfo& info, const Tensor& tensor) {
  if (tensor.type() != info.type) {
    return fmt::format("Convert it to {}.", name_of(info.type));
  }
  if (tensor.data() == nullptr && tensor.size() > 0) {
    return "It has no memory.";
  }
  if (!info.shape) {
    return std::ssize(tensor.shape()) > max_rank ? "It has too many axes." : "";
  }
  if (info.shape->size() != tensor.shape().size()) {
    const bool lacks_one = info.shape->size() == tensor.shape().size() + 1;
    return fmt::format("It must have {} axes{}", info.shape->size(),
                       lacks_one ? "; is the batch axis missing?" : ".");
  }
  for (size_t axis = 0; axis < info.shape->size(); ++axis) {
    const std::optional<int64_t> size = (*info.shape)[axis].size;
    if (size && *size != tensor.shape()[axis]) {
      return fmt::format("Axis {} must be {}.", axis, *size);
    }
  }
  return "";
}

std::string fault_of_map(const ValueInfo& info, const Datum& datum) {
  if (datum.kind() != Datum::Kind::map) {
    return "It must be a map.";
  }
  const std::string fault = fault_of({"", info.wrapping.key_type, {}}, datum.keys());
  if (!fault.empty()) {
    return fmt::format("Its keys are {}. {}", datum.keys().description(), fault);
  }
  return fault_of({"", info.type, {}}, datum.values());
}

/// The items' declared shape is not enforced: files state that of one item, and mean any.
std::string fault_of_sequence(const ValueInfo& info, const Datum& datum) {
  if (datum.kind() != Datum::Kind::sequence) {
    return "It must be a sequence.";
  }
  const ValueInfo any_shape{"", info.type, {}};
  for (size_t index = 0; index < datum.items().size(); ++index) {
    const Datum& item = datum.items()[index];
    std::string fault = "It must be a tensor.";
    if (info.wrapping.container == Container::sequence_of_maps) {
      fault = fault_of_map(info, item);
    } else if (item.kind() == Datum::Kind::tensor) {
      fault = fault_of(any_shape, item.tensor());
    }
    if (!fault.empty()) {
      return fmt::format("Item {} is {}. {}", index, item.description(), fault);
    }
  }
  return "";
}

std::string fault_of(const ValueInfo& info, const Datum& datum) {
  if (info.wrapping.is_optional && datum.kind() == Datum::Kind::nothing) {
    return "";
  }
  switch (info.wrapping.container) {
    case Container::none:
      return datum.kind() == Datum::Kind::tensor ? fault_of(info, datum.tensor())
                                                 : "It must be a tensor.";
    case Container::map:
      return fault_of_map(info, datum);
    default:
      return fault_of_sequence(info, datum);
  }
}

/// Adds what was given for this input, checked. False if there is nothing.
template <typename Named>
bool add_input(const onnx::Model& model, const Named& given, const ValueInfo& info,
               std::vector<Datum>& data) {
  const auto found = given.find(info.name);
  if (found == given.end()) {
    return false;
  }
  Datum& datum = data.emplace_back(found->second);
  const bool is_scalar = info.shape && info.shape->empty() && datum.kind() == Datum::Kind::tensor;
  const bool is_open = is_scalar && model.has_open_scalars;
  // ONNX Runtime lets one element of any rank stand for a scalar, and programs rely on that.
  if (is_scalar && !is_open && datum.tensor().size() == 1 && !datum.tensor().shape().empty()) {
    datum = Tensor::borrow(datum.tensor().type(), {}, const_cast<void*>(datum.tensor().data()));
  }
  const std::string fault = is_open ? fault_of({"", info.type, {}}, datum) : fault_of(info, datum);
  if (!fault.empty()) {
    fail(ErrorCode::invalid_argument, "input {} is {}, but the model takes {}. {}",
         in_quotes(info.name), datum.description(), info.description(), fault);
  }
  return true;
}

template <typename Named>
[[noreturn]] void reject_names(const onnx::Model& model, const Named& given) {
  const std::vector<std::string> names = input_names_of(model);
  const std::unordered_set<std::string_view> known(names.begin(), names.end());
  std::vector<std::string> faults;
  for (const auto& [name, value] : given) {
    if (!known.contains(name)) {
      faults.push_back("the model has no input " + in_quotes(name));
    }
  }
  for (const ValueInfo& info : model.inputs) {
    if (!given.contains(info.name) && !info.wrapping.is_optional) {
      faults.push_back("input " + in_quotes(info.name) + " is missing");
    }
  }
  fail(ErrorCode::invalid_argument, "{}. It takes {}.", join(faults, "; "), list_of(model.inputs));
}

template <typename Named>
std::vector<Datum> arrange(const onnx::Model& model, const Named& given) {
  std::vector<Datum> data;
  data.reserve(model.inputs.size() + model.optional_inputs.size());
  size_t recognized = 0;
  bool lacks_one = false;
  for (const ValueInfo& info : model.inputs) {
    if (add_input(model, given, info, data)) {
      ++recognized;
    } else {
      data.emplace_back();
      lacks_one = lacks_one || !info.wrapping.is_optional;
    }
  }
  for (size_t index = 0; index < model.optional_inputs.size(); ++index) {
    if (add_input(model, given, model.optional_inputs[index], data)) {
      ++recognized;
    } else {
      data.emplace_back(model.defaults[index]);
    }
  }
  if (lacks_one || recognized < given.size()) {
    reject_names(model, given);
  }
  return data;
}

}  // namespace

std::vector<Datum> arrange_inputs(const onnx::Model& model, const NamedTensors& given) {
  return arrange(model, given);
}

std::vector<Datum> arrange_inputs(const onnx::Model& model, const NamedData& given) {
  return arrange(model, given);
}

std::vector<std::string> input_names_of(const onnx::Model& model) {
  std::vector<std::string> names;
  for (const auto* infos : {&model.inputs, &model.optional_inputs}) {
    for (const ValueInfo& info : *infos) {
      names.push_back(info.name);
    }
  }
  return names;
}

NameIndex::NameIndex(const std::vector<ValueInfo>& infos) {
  for (size_t position = 0; position < infos.size(); ++position) {
    positions_.emplace(infos[position].name, position);
  }
}

std::optional<size_t> NameIndex::find(const std::string& name) const {
  const auto found = positions_.find(name);
  return found == positions_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<size_t> output_positions(const onnx::Model& model, const NameIndex& outputs,
                                     const std::vector<std::string>& names) {
  std::vector<size_t> positions;
  positions.reserve(names.size());
  for (const std::string& name : names) {
    const std::optional<size_t> position = outputs.find(name);
    if (!position) {
      fail(ErrorCode::invalid_argument, "the model has no output {}. It gives {}.", in_quotes(name),
           list_of(model.outputs));
    }
    positions.push_back(*position);
  }
  return positions;
}

}  // namespace tenon
