#include "onnx/import.h"

#include <protozero/exception.hpp>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "onnx/messages.h"
#include "onnx/node_order.h"
#include "onnx/tensor_reader.h"
#include "ops/core/builder.h"

namespace tenon::onnx {
namespace {

/// Runs `work`, and puts `place` in front of the message of any error from it.
template <typename Work>
void at_place(const std::string& place, Work work) {
  try {
    work();
  } catch (const Error& error) {
    // Sizes that do not fit are the file's fault here, where in a run they are the caller's.
    const bool is_misfit = error.code() == ErrorCode::invalid_argument;
    fail(is_misfit ? ErrorCode::invalid_graph : error.code(), "{}: {}", place, error.what());
  }
}

std::string full_name(const NodeMessage& node) {
  const std::string name(node.operator_name);
  return node.domain == default_domain ? name : fmt::format("{}.{}", node.domain, name);
}

const Operator* operator_of(const NodeMessage& node) {
  const Operator* op = find_operator(full_name(node));
  return op != nullptr && !op->internal ? op : nullptr;
}

void require_known_operators(const std::vector<NodeMessage>& nodes) {
  std::map<std::string, std::vector<const NodeMessage*>> unknown;
  for (const NodeMessage& node : nodes) {
    if (operator_of(node) == nullptr) {
      unknown[full_name(node)].push_back(&node);
    }
  }
  if (unknown.empty()) {
    return;
  }
  std::string list;
  for (const auto& [name, users] : unknown) {
    list += fmt::format("\n  {} in node {}", in_quotes(name),
                        in_quotes(origin_of(*users[0]).node_name));
    list += users.size() > 1 ? fmt::format(" and {} more", users.size() - 1) : "";
  }
  fail(ErrorCode::not_implemented, "it uses {} that Tenon does not support:{}",
       unknown.size() == 1 ? "an operator" : "operators", list);
}

void check_signature(const Operator& op, const Import& node) {
  for (size_t index = 0; index < op.min_inputs; ++index) {
    if (node.input(index) == nullptr) {
      fail(ErrorCode::invalid_graph, "input {} is missing", index);
    }
  }
  if (node.inputs.size() > op.max_inputs) {
    fail(ErrorCode::invalid_graph, "it has {} inputs, and takes at most {}", node.inputs.size(),
         op.max_inputs);
  }
  if (node.output_count == 0 || node.output_count > op.max_outputs) {
    fail(ErrorCode::invalid_graph, "it cannot have {} outputs", node.output_count);
  }
  // Ignoring an attribute from a newer opset could give a wrong answer.
  for (const auto& [name, value] : node.attributes.entries()) {
    if (std::ranges::count(split(op.attributes, ' '), name) == 0) {
      fail(ErrorCode::invalid_graph, "it has no attribute {}", in_quotes(name));
    }
  }
}

ValueInfo info_of(const ValueInfoMessage& message, ElementType type) {
  if (!message.is_tensor) {
    fail(ErrorCode::not_implemented, "sequences, maps and optionals are not supported");
  }
  if (message.shape && std::ssize(*message.shape) > max_rank) {
    fail(ErrorCode::invalid_graph, "it has more than {} axes", max_rank);
  }
  const bool is_stated = message.element_type != 0 || type == ElementType::undefined;
  const ElementType stated = is_stated ? element_type_from_onnx(message.element_type) : type;
  if (type != ElementType::undefined && stated != type) {
    fail(ErrorCode::invalid_graph, "it is declared as {}, but is {}", name_of(stated),
         name_of(type));
  }
  return {std::string(message.name), stated, message.shape};
}

class Importer {
 public:
  Importer(std::string_view bytes, TensorReader reader)
      : file_(parse_model(bytes)), reader_(std::move(reader)) {}

  Model import() && {
    require_known_operators(file_.nodes);
    if (file_.has_sparse_initializers) {
      fail(ErrorCode::not_implemented, "sparse initialisers are not supported");
    }
    if (file_.outputs.empty()) {
      fail(ErrorCode::invalid_graph, "its graph has no outputs");
    }
    model_.info.producer = file_.producer;
    model_.info.ir_version = file_.ir_version;
    model_.info.opsets = file_.opsets;
    note_names_read();
    add_inputs_and_initializers();
    for (const NodeMessage* node : in_running_order(file_.nodes)) {
      ++model_.info.file_operators[full_name(*node)];
      at_place(origin_of(*node).description(), [&] { add_node(*node); });
    }
    for (const ValueInfoMessage& output : file_.outputs) {
      at_place("output " + in_quotes(output.name), [&] { add_output(output); });
    }
    model_.graph.erase_dead_nodes();
    return std::move(model_);
  }

 private:
  void note_names_read() {
    for (const NodeMessage& node : file_.nodes) {
      names_read_.insert(node.inputs.begin(), node.inputs.end());
    }
    for (const ValueInfoMessage& output : file_.outputs) {
      names_read_.insert(output.name);
    }
    names_read_.erase("");
  }

  void define(std::string_view name, Value* value) {
    if (!values_.emplace(name, value).second) {
      fail(ErrorCode::invalid_graph, "the name {} is defined twice", in_quotes(name));
    }
  }

  Value* look_up(std::string_view name) const {
    const auto found = values_.find(name);
    if (found == values_.end()) {
      fail(ErrorCode::invalid_graph, "nothing defines {}", in_quotes(name));
    }
    return found->second;
  }

  ValueInfo add_input(const ValueInfoMessage& message, ElementType type) {
    ValueInfo info;
    at_place("input " + in_quotes(message.name), [&] { info = info_of(message, type); });
    Fact fact{info.type};
    if (info.shape) {
      Dims dims;
      for (const Axis& axis : *info.shape) {
        const InputAxis source{model_.graph.inputs().size(), dims.size()};
        dims.push_back(axis.size ? Dim(*axis.size) : Dim::of_input(source, axis.name));
      }
      fact.shape = std::move(dims);
    }
    define(message.name, model_.graph.add_input(std::move(fact)));
    return info;
  }

  void add_inputs_and_initializers() {
    std::map<std::string_view, Tensor> initializers;
    for (const std::string_view bytes : file_.initializers) {
      const std::string_view name = TensorReader::name_of_tensor(bytes);
      at_place("initialiser " + in_quotes(name),
               [&] { initializers[name] = reader_.read_tensor(bytes); });
      model_.info.parameters += initializers[name].size();
    }
    for (const ValueInfoMessage& input : file_.inputs) {
      if (!initializers.contains(input.name)) {
        model_.inputs.push_back(add_input(input, ElementType::undefined));
      }
    }
    // Before IR version 4 every initialiser had to be listed as an input. Since then, listing one
    // says that a run may override it.
    for (const ValueInfoMessage& input : file_.inputs) {
      const auto found = initializers.find(input.name);
      if (file_.ir_version >= 4 && found != initializers.end()) {
        model_.optional_inputs.push_back(add_input(input, found->second.type()));
        model_.defaults.push_back(found->second.clone());
        initializers.erase(found);
      }
    }
    for (const auto& [name, tensor] : initializers) {
      define(name, model_.graph.add_constant(tensor));
    }
  }

  void add_node(const NodeMessage& message) {
    const auto opset = file_.opsets.find(std::string(message.domain));
    if (opset == file_.opsets.end()) {
      fail(ErrorCode::invalid_graph, "the model imports no opset of {}", in_quotes(message.domain));
    }
    Builder builder(model_.graph, model_.graph.nodes().end(), origin_of(message));
    Import node{builder, opset->second, {}, {}, message.outputs.size(), 0};
    for (const std::string_view name : message.inputs) {
      node.inputs.push_back(name.empty() ? nullptr : look_up(name));
    }
    for (const std::string_view bytes : message.attributes) {
      Attributes::Entry entry = reader_.read_attribute(bytes);
      node.attributes.set(entry.first, std::move(entry.second));
    }
    for (size_t index = 0; index < message.outputs.size(); ++index) {
      node.outputs_read =
          names_read_.contains(message.outputs[index]) ? index + 1 : node.outputs_read;
    }

    const Operator& op = *operator_of(message);
    check_signature(op, node);
    if (op.import != nullptr) {
      op.import(node);
    }
    if (node.results.empty()) {
      node.results = builder.add_node(op, node.inputs, node.attributes, node.output_count).outputs;
    }
    for (size_t index = 0; index < std::min(node.results.size(), message.outputs.size()); ++index) {
      if (!message.outputs[index].empty()) {
        define(message.outputs[index], node.results[index]);
      }
    }
  }

  void add_output(const ValueInfoMessage& message) {
    Value* value = look_up(message.name);
    model_.outputs.push_back(info_of(message, value->fact.type));
    model_.graph.add_output(value);
  }

  ModelMessage file_;
  TensorReader reader_;
  Model model_;
  std::unordered_map<std::string_view, Value*> values_;
  std::unordered_set<std::string_view> names_read_;
};

/// What a file that is no ONNX model seems to be instead, as advice.
std::string_view diagnose(std::string_view bytes) {
  if (bytes.starts_with("version https://git-lfs")) {
    return "It is a Git LFS pointer; fetch the model with `git lfs pull`.";
  }
  if (bytes.starts_with("PK")) {
    return "It is a zip archive, as PyTorch and Keras files are; export it to ONNX first.";
  }
  return "It may be cut short, or not an ONNX model.";
}

Model import_model(std::string_view bytes, TensorReader reader) {
  try {
    return Importer(bytes, std::move(reader)).import();
  } catch (const protozero::exception&) {
    fail(ErrorCode::damaged_file, "it is not valid protobuf. {}", diagnose(bytes));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::damaged_file) {
      throw;
    }
    fail(error.code(), "{}. {}", error.what(), diagnose(bytes));
  }
}

}  // namespace

Model read_model(const std::filesystem::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  Model model;
  at_place("cannot load " + in_quotes(path.string()),
           [&] { model = import_model(file->bytes(), {file, path.parent_path()}); });
  return model;
}

Model read_model_from_bytes(std::string_view bytes) {
  Model model;
  at_place("cannot load the model", [&] { model = import_model(bytes, {}); });
  return model;
}

}  // namespace tenon::onnx
