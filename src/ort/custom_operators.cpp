// Native custom operators, and the libraries that hold them, as Tenon's CustomOperators.

#include <map>

#include "base/os/processor.h"
#include "base/os/shared_library.h"
#include "base/text/text.h"
#include "ort/kernel.h"
#include "ort/options.h"
#include "ort/slot.h"
#include "ort/slot_names.h"

namespace tenon::ort {
namespace {

using Path = std::filesystem::path;

/// An operator's inputs or its outputs.
struct Signature {
  struct Part {
    /// `undefined` stands for any.
    ElementType type;
    Presence presence;
  };
  std::vector<Part> parts;
  size_t least_repeats = 1;

  bool repeats() const { return !parts.empty() && parts.back().presence == Presence::variadic; }
  const Part& at(size_t index) const { return parts[std::min(index, parts.size() - 1)]; }

  bool allows(size_t count) const {
    if (repeats()) {
      return count + 1 >= parts.size() + least_repeats;
    }
    const auto is_optional = [](const Part& part) { return part.presence == Presence::optional; };
    return count <= parts.size() &&
           std::ranges::all_of(std::span(parts).subspan(count), is_optional);
  }
};

Signature signature_of(const NativeOperator& op, bool of_inputs) {
  const auto type = of_inputs ? op.input_type : op.output_type;
  Signature signature;
  for (size_t index = 0; index < (of_inputs ? op.input_count : op.output_count)(&op); ++index) {
    const Presence presence =
        op.version < 8 ? Presence::required
                       : (of_inputs ? op.input_presence : op.output_presence)(&op, index);
    signature.parts.push_back({element_type_from(type(&op, index)), presence});
  }
  if (op.version >= 14 && signature.repeats()) {
    signature.least_repeats =
        (of_inputs ? op.least_variadic_inputs : op.least_variadic_outputs)(&op);
  }
  return signature;
}

int first_opset(const NativeOperator& op) {
  return op.version >= 17 && op.first_opset != nullptr ? op.first_opset(&op) : 1;
}

/// Why the operator cannot serve the node, or "".
std::string misfit(const NativeOperator& op, const CustomNode& node) {
  if (const char* provider = op.provider(&op);
      provider != nullptr && std::string_view(provider) != cpu_provider) {
    return fmt::format("it is written for {}, and Tenon runs custom operators on the host",
                       provider);
  }
  const bool is_outdated =
      op.version >= 17 && op.last_opset != nullptr && node.opset > op.last_opset(&op);
  if (node.opset < first_opset(op) || is_outdated) {
    return fmt::format("it is not for opset {}", node.opset);
  }
  const Signature inputs = signature_of(op, true);
  if (!inputs.allows(node.inputs.size()) ||
      !signature_of(op, false).allows(node.output_names.size())) {
    return fmt::format("it cannot have {} inputs and {} outputs", node.inputs.size(),
                       node.output_names.size());
  }
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const ElementType given = node.inputs[index].type;
    const auto& [type, presence] = inputs.at(index);
    if (given == ElementType::undefined && presence != Presence::optional) {
      return fmt::format("it needs input {}", index);
    }
    if (given != ElementType::undefined && type != ElementType::undefined && given != type) {
      return fmt::format("it takes {} for input {}, not {}", name_of(type), index, name_of(given));
    }
  }
  return "";
}

/// An output of any type has that of the first input of any type.
std::vector<ElementType> output_types(const NativeOperator& op, const CustomNode& node) {
  const Signature inputs = signature_of(op, true);
  ElementType open_type = node.inputs.empty() ? ElementType::undefined : node.inputs[0].type;
  for (size_t index = node.inputs.size(); index > 0; --index) {
    const ElementType given = node.inputs[index - 1].type;
    if (inputs.at(index - 1).type == ElementType::undefined && given != ElementType::undefined) {
      open_type = given;
    }
  }
  const Signature outputs = signature_of(op, false);
  std::vector<ElementType> types;
  for (size_t index = 0; index < node.output_names.size(); ++index) {
    const ElementType stated = outputs.at(index).type;
    types.push_back(stated == ElementType::undefined ? open_type : stated);
  }
  return types;
}

/// An operator's state for one node.
class Kernel {
 public:
  Kernel(const NativeOperator& op, KernelInfo info) : op_(op), info_(std::move(info)) {
    // The node's constants may point into the model's file.
    for (CustomNode::Input& input : info_.node.inputs) {
      info_.constants.push_back(input.constant ? std::optional(value_of(input.constant->clone()))
                                               : std::nullopt);
      input.constant.reset();
    }
    const Function* table = api_base().table(newest_version);
    if (reports_status()) {
      check(op.try_create_kernel(&op, table, &info_, &state_));
    } else {
      state_ = op.create_kernel(&op, table, &info_);
    }
  }
  ~Kernel() { op_.destroy_kernel(state_); }
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;

  std::vector<Tensor> compute(std::span<const Tensor> inputs) const {
    KernelContext context{info_};
    for (const Tensor& input : inputs) {
      context.inputs.push_back(
          input.type() == ElementType::undefined ? std::nullopt : std::optional(value_of(input)));
    }
    context.outputs.resize(info_.output_types.size());
    if (reports_status()) {
      check(op_.try_compute(state_, &context));
    } else {
      op_.compute(state_, &context);
    }
    std::vector<Tensor> outputs;
    for (const std::optional<Value>& output : context.outputs) {
      const size_t index = outputs.size();
      if (!output && !info_.node.output_names[index].empty() &&
          signature_of(op_, false).at(index).presence != Presence::optional) {
        fail(ErrorCode::failure, "its kernel did not make output {}", index);
      }
      outputs.push_back(output ? datum_of(*output).tensor()
                               : Tensor(info_.output_types[index], {0}));
    }
    return outputs;
  }

 private:
  bool reports_status() const { return op_.version >= 16 && op_.compute == nullptr; }

  const NativeOperator& op_;
  /// Kernels keep its address.
  KernelInfo info_;
  void* state_ = nullptr;
};

/// Operators of one name may differ in their types, opsets and providers.
struct Overloads {
  std::shared_ptr<const KernelSurroundings> surroundings;
  std::string domain;
  std::vector<const NativeOperator*> candidates{};

  CustomOperator operator()(const CustomNode& node) const {
    std::vector<std::string> reasons;
    for (const NativeOperator* op : candidates) {
      if (!reasons.emplace_back(misfit(*op, node)).empty()) {
        continue;
      }
      const std::vector<ElementType> types = output_types(*op, node);
      const auto kernel = std::make_shared<const Kernel>(
          *op, KernelInfo{surroundings, domain, op->name(op), first_opset(*op), node, {}, types});
      const auto compute = [kernel](std::span<const Tensor> inputs,
                                    const NodeAttributes& /*attributes*/) {
        return kernel->compute(inputs);
      };
      return {domain, op->name(op), compute, types};
    }
    fail(ErrorCode::invalid_graph, "its custom operator does not fit: {}", join(reasons, "; "));
  }
};

void call_registration(Options& options, const SharedLibrary& library, const std::string& name) {
  const auto function = reinterpret_cast<RegisterFunction>(library.symbol(name.c_str()));
  if (function == nullptr) {
    fail(ErrorCode::failure, "{} has no function {}",
         library.path().empty() ? "the program" : in_quotes(library.path()), name);
  }
  check(function(&options, &api_base()));
}

void* register_library(Options& options, const Path& path) {
  const SharedLibrary library({path.string()});
  if (!library.is_loaded()) {
    fail(ErrorCode::failure, "cannot load the library of custom operators: {}",
         library.failures()[0]);
  }
  call_registration(options, library, "RegisterCustomOps");
  return library.handle();
}

}  // namespace

std::vector<CustomOperator> operators_of(const Options& options, const Logger& logger) {
  if (options.domains.empty()) {
    return {};
  }
  const int threads = options.settings.options.threads;
  const auto surroundings = std::make_shared<const KernelSurroundings>(KernelSurroundings{
      logger, options.settings.entries, threads > 0 ? threads : available_cores()});
  std::map<std::pair<std::string, std::string>, std::vector<const NativeOperator*>> by_name;
  for (const OperatorDomain* domain : options.domains) {
    for (const NativeOperator* op : domain->operators) {
      by_name[{domain->name == "ai.onnx" ? "" : domain->name, op->name(op)}].push_back(op);
    }
  }
  std::vector<CustomOperator> operators;
  operators.reserve(by_name.size());
  for (const auto& [key, candidates] : by_name) {
    operators.push_back(
        {key.first, key.second, nullptr, {}, Overloads{surroundings, key.first, candidates}});
  }
  return operators;
}

std::vector<CustomOperator> operators_in_library(const Path& path, const Settings& settings) {
  Options options;
  options.settings = settings;
  register_library(options, path);
  return operators_of(options, {});
}

Slots custom_operator_slots() {
  return {
      checked("CreateCustomOpDomain",
              [](std::string_view name) { return owned(OperatorDomain{std::string(name)}); }),
      checked("CustomOpDomain_Add",
              [](OperatorDomain& domain, const NativeOperator& op) {
                domain.operators.push_back(&op);
              }),
      checked("AddCustomOpDomain",
              [](Options& options, const OperatorDomain& domain) {
                options.domains.push_back(&domain);
              }),
      releases<OperatorDomain>("ReleaseCustomOpDomain"),
      checked<register_library>("RegisterCustomOpsLibrary"),
      checked("RegisterCustomOpsLibrary_V2",
              [](Options& options, const Path& path) { register_library(options, path); }),
      checked("RegisterCustomOpsUsingFunction",
              [](Options& options, std::string_view name) {
                call_registration(options, SharedLibrary({""}), std::string(name));
              }),
  };
}

}  // namespace tenon::ort
