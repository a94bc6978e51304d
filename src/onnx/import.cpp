#include "onnx/import.h"

#include <protozero/exception.hpp>

#include <unordered_set>
#include "base/memory/lack_of_memory.h"
#include "base/text/text.h"
#include "onnx/graph_importer.h"
#include "ops/framework/containers.h"
#include "ops/framework/inference.h"

namespace tenon::onnx {
namespace {

/// Adds a warning if the model or its functions use an opset that is newer than Tenon.
void warn_of_newer_opsets(const ModelMessage& file, ModelInfo& info) {
  Opsets used = file.opsets;
  for (const FunctionMessage& function : file.functions) {
    for (const auto& [domain, version] : function.opsets) {
      used[domain] = std::max(used[domain], version);
    }
  }
  std::vector<std::string> newer;
  for (const auto& [domain, known] : newest_opsets()) {
    if (used[domain] > known) {
      newer.push_back(
          fmt::format("opset {} of {} (Tenon knows up to {})", used[domain], domain, known));
    }
  }
  if (!newer.empty()) {
    info.warnings.push_back(
        fmt::format("the model uses {}. Its operators run as Tenon knows them, which is wrong if "
                    "the newer opset changed their meaning.",
                    join(newer, " and ")));
  }
}

/// What the file declares about a value, checked against what is known. That may be nothing.
ValueInfo info_of(const ValueInfoMessage& message, const Fact& known) {
  ValueInfo info = read_type(message.type);
  info.name = message.name;
  if (known.type == ElementType::undefined) {
    if (info.type == ElementType::undefined) {
      fail(ErrorCode::invalid_graph, "it has no element type");
    }
    return info;
  }
  if (info.type != ElementType::undefined && !is_same_type(declared_fact(info), known)) {
    fail(ErrorCode::invalid_graph, "it is declared as {}, but is {}",
         describe_type(declared_fact(info)), describe_type(known));
  }
  const bool is_declared_optional = info.wrapping.is_optional;
  info.type = known.type;
  info.wrapping = known.wrapping;
  info.wrapping.is_optional |= is_declared_optional;
  return info;
}

void fix_size(Axis& axis, const std::string& key, const std::map<std::string, int64_t>& sizes) {
  const auto found = key.empty() ? sizes.end() : sizes.find(key);
  if (found == sizes.end()) {
    return;
  }
  if (found->second < 0 || axis.size.value_or(found->second) != found->second) {
    fail(ErrorCode::invalid_argument, "its axis {} cannot be given the size {}", in_quotes(key),
         found->second);
  }
  axis.size = found->second;
}

void fix_free_axes(ValueInfo& input, const SessionOptions& options) {
  if (!input.shape) {
    return;
  }
  for (Axis& axis : *input.shape) {
    fix_size(axis, axis.denotation, options.axis_sizes_by_denotation);
    fix_size(axis, axis.name, options.axis_sizes);
    axis.name = axis.size ? "" : axis.name;
  }
}

class ModelImporter {
 public:
  ModelImporter(std::string_view bytes, TensorReader reader, const SessionOptions& options,
                std::span<const std::string> fed, bool opens_scalars = false)
      : options_(options),
        fed_(fed),
        opens_scalars_(opens_scalars),
        reader_(std::move(reader)),
        file_(parse_model(reader_.checked(bytes, Content::model))),
        catalog_(file_, options.custom_operators),
        importer_(catalog_, reader_, model_.info) {
    reader_.use_data_of(options);
    read_metadata(file_.bytes, model_.info);
  }

  Model import() && {
    const GraphMessage& graph = file_.graph;
    model_.info.file_operators = survey(graph, catalog_);
    if (graph.outputs.empty()) {
      fail(ErrorCode::invalid_graph, "its graph has no outputs");
    }
    model_.info.producer = file_.producer;
    model_.info.ir_version = file_.ir_version;
    model_.info.opsets = file_.opsets;
    warn_of_newer_opsets(file_, model_.info);
    add_inputs_and_initializers();
    const std::vector<Value*> outputs = importer_.add_nodes(graph, scope_);
    for (size_t index = 0; index < outputs.size(); ++index) {
      const ValueInfoMessage& output = graph.outputs[index];
      at_place("output " + in_quotes(output.name),
               [&] { model_.outputs.push_back(info_of(output, outputs[index]->fact)); });
    }
    if (fed_.empty()) {
      std::ranges::for_each(outputs, [&](Value* output) { model_.graph.add_output(output); });
      model_.graph.erase_dead_nodes();
    }
    note_implied_sizes();
    model_.named_values = {scope_.values.begin(), scope_.values.end()};
    if (std::string warning = importer_.warning(); !warning.empty()) {
      model_.info.warnings.push_back(std::move(warning));
    }
    for (const std::string& name : reader_.unused_replacements()) {
      model_.info.warnings.push_back("the model has no initialiser " + in_quotes(name) +
                                     ", so the one that was given is not used");
    }
    return std::move(model_);
  }

 private:
  void note_implied_sizes() {
    const auto is_input = [](const Value* value) {
      return value != nullptr && value->producer == nullptr && !value->is_constant();
    };
    ImpliedSizes implied;
    for (const Node& node : model_.graph.nodes()) {
      if (std::ranges::any_of(node.inputs, is_input)) {
        infer(node, facts_at_load(node), node.outputs.size(), &implied);
      }
    }
    for (const auto& [place, size] : implied) {
      if (place.input < model_.inputs.size()) {
        model_.inputs[place.input].shape->at(place.axis).implied_size = size;
      }
    }
  }

  ValueInfo add_input(const ValueInfoMessage& message, ElementType type) {
    ValueInfo info;
    at_place("input " + in_quotes(message.name), [&] {
      info = info_of(message, {type});
      fix_free_axes(info, options_);
    });
    Fact fact = declared_fact(info, model_.graph.inputs().size());
    if (opens_scalars_ && fact.rank() == 0) {
      fact.shape.reset();
      model_.has_open_scalars = true;
    }
    scope_.define(message.name, model_.graph.add_input(fact));
    return info;
  }

  void add_inputs_and_initializers() {
    std::map<std::string_view, Tensor> initializers = importer_.read_initializers(file_.graph);
    for (const ValueInfoMessage& input : file_.graph.inputs) {
      if (!initializers.contains(input.name)) {
        model_.inputs.push_back(add_input(input, ElementType::undefined));
      }
    }
    // Before IR version 4 every initialiser had to be listed as an input. Since then, listing one
    // says that a run may override it.
    for (const ValueInfoMessage& input : file_.graph.inputs) {
      const auto found = initializers.find(input.name);
      if (file_.ir_version >= 4 && found != initializers.end()) {
        model_.optional_inputs.push_back(add_input(input, found->second.type()));
        model_.defaults.push_back(found->second.clone());
        initializers.erase(found);
      }
    }
    for (const auto& [name, tensor] : initializers) {
      const bool is_fed = std::ranges::find(fed_, name) != fed_.end();
      scope_.define(name,
                    is_fed ? add_optional_input(name, tensor) : model_.graph.add_constant(tensor));
    }
  }

  Value* add_optional_input(std::string_view name, const Tensor& value) {
    model_.optional_inputs.push_back({std::string(name), value.type(), std::nullopt});
    model_.defaults.push_back(value.clone());
    return model_.graph.add_input(Fact::of_shape(value.type(), value.shape()));
  }

  const SessionOptions& options_;
  std::span<const std::string> fed_;
  bool opens_scalars_;
  TensorReader reader_;
  ModelMessage file_;
  Catalog catalog_;
  Model model_;
  GraphImporter importer_;
  Frame frame_{model_.graph};
  Call call_{file_.opsets};
  Scope scope_{frame_, call_};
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

/// Some exporters declare no axes where they mean any, and ONNX Runtime lets such an input have any
/// shape. That is allowed here unless it would cost another input's readers their known ranks.
bool may_open_scalars(const Model& model) {
  const auto is_scalar = [](const Value* value) { return value->fact.rank() == 0; };
  std::unordered_set<const Value*> reached;
  std::ranges::copy_if(model.graph.inputs(), std::inserter(reached, reached.end()), is_scalar);
  if (reached.empty() || reached.size() == model.graph.inputs().size()) {
    return !reached.empty();
  }
  for (const Node& node : model.graph.nodes()) {
    if (std::ranges::any_of(node.inputs, [&](Value* input) { return reached.contains(input); })) {
      reached.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  return std::ranges::all_of(reached, is_scalar);
}

Model import_model(std::string_view bytes, const TensorReader& reader,
                   const SessionOptions& options, std::span<const std::string> fed,
                   Scalars scalars) {
  const auto import = [&](bool opens_scalars) {
    Model model;
    blaming_file(
        bytes, [&] { model = ModelImporter(bytes, reader, options, fed, opens_scalars).import(); });
    return model;
  };
  const auto opened = [&]() -> std::optional<Model> {
    try {
      return scalars == Scalars::as_declared ? std::nullopt : std::optional(import(true));
    } catch (const Error&) {
      // Some node needs a true scalar, or the fault is another.
      return std::nullopt;
    }
  };
  try {
    Model model = import(false);
    std::optional<Model> open = may_open_scalars(model) ? opened() : std::nullopt;
    return open ? std::move(*open) : std::move(model);
  } catch (const Error& error) {
    // The fault may be that an input is no scalar.
    if (std::optional<Model> open =
            error.code() == ErrorCode::invalid_graph ? opened() : std::nullopt) {
      return std::move(*open);
    }
    throw;
  }
}

}  // namespace

void blaming_file(std::string_view bytes, FunctionRef<void()> work) {
  try {
    reporting_lack_of_memory(work);
  } catch (const protozero::exception&) {
    fail(ErrorCode::damaged_file, "it is not valid protobuf. {}", diagnose(bytes));
  } catch (const Error& error) {
    // Sizes that do not fit are the file's fault here, where in a run they are the caller's.
    if (error.code() == ErrorCode::invalid_argument) {
      throw Error(ErrorCode::invalid_graph, error.what());
    }
    if (error.code() != ErrorCode::damaged_file) {
      throw;
    }
    fail(error.code(), "{}. {}", error.what(), diagnose(bytes));
  }
}

Model read_model(const std::filesystem::path& path, const SessionOptions& options, Scalars scalars,
                 std::span<const std::string> fed) {
  const auto file = std::make_shared<const MappedFile>(path);
  Model model;
  at_place("cannot load " + in_quotes(path.string()), [&] {
    model = import_model(file->bytes(), {file, path.parent_path()}, options, fed, scalars);
  });
  return model;
}

Model read_model_from_bytes(std::string_view bytes, const SessionOptions& options,
                            Scalars scalars) {
  Model model;
  at_place("cannot load the model", [&] { model = import_model(bytes, {}, options, {}, scalars); });
  return model;
}

}  // namespace tenon::onnx
