#include "tools/diagnose/watched_run.h"

#include <cmath>

#include "ops/operator.h"
#include "runtime/session/arguments.h"
#include "runtime/session/devices.h"
#include "runtime/session/rewriting.h"
#include "tools/diagnose/comparison.h"

namespace tenon {

WatchedRun::WatchedRun(const std::filesystem::path& path, const SessionOptions& options,
                       std::unique_ptr<Device> device)
    : conditions_(options),
      model([&] {
        const auto scope = conditions_.for_load();
        return onnx::read_model(path, options);
      }()),
      lineage(model.graph),
      threads_(thread_count(options)),
      device_(std::move(device)) {
  const auto scope = conditions_.for_load();
  Capabilities capabilities = device_->capabilities();
  // Every row is watched.
  capabilities.skips_rows = false;
  SessionOptions rewriting = options;
  if (options.device == DeviceKind::cpu && options.precision != Precision::as_stored) {
    rewriting.device = default_gpu;
    capabilities.widens_halves = false;
    capabilities.has_block_matmul = false;
    capabilities.has_grouped_block_matmul = false;
  }
  note_types();
  note_infinities();
  lineage.trace(rewrite_model(model, rewriting, capabilities));
  note_types();

  Graph& graph = model.graph;
  watched_.assign(graph.inputs().begin(), graph.inputs().end());
  std::set<const Value*> seen;
  for (const Lineage::Entry& entry : lineage.entries()) {
    for (Value* output : entry.outputs) {
      Value* value = lineage.survivor(output);
      if (value != nullptr && seen.insert(value).second) {
        graph.add_output(value);
        watched_.push_back(value);
      }
    }
  }
}

void WatchedRun::pin(Value* value, const Tensor& tensor) {
  const Value* held = lineage.survivor(value);
  Value* constant = model.graph.add_constant(tensor);
  for (Node& node : model.graph.nodes()) {
    constant->uses += static_cast<int>(std::ranges::count(node.inputs, held));
    std::ranges::replace(node.inputs, held, constant);
  }
  pinned_[held] = tensor;
}

void WatchedRun::note_types() {
  for (const Value& value : model.graph.values()) {
    types_.insert(value.fact.type);
  }
}

void WatchedRun::note_infinities() {
  for (const Node& node : model.graph.nodes()) {
    const bool reads_weights = node.op->weight_use != nullptr || is_operator(node, "Gather");
    for (const Value* input : node.inputs) {
      if (!reads_weights && input != nullptr && input->is_constant()) {
        const Datum constant(input->fact.constant.value());
        if (specials_in(&constant).has_infinity) {
          infinite_.insert(input);
        }
      }
    }
  }
}

void WatchedRun::run(const NamedData& inputs) {
  std::vector<Datum> data = arrange_inputs(model, with_half_inputs(model.inputs, inputs));
  std::vector<const Datum*> arguments;
  arguments.reserve(data.size());
  for (const Datum& datum : data) {
    arguments.push_back(&datum);
  }
  const std::vector<Value*> results = model.graph.outputs();
  {
    const auto scope = conditions_.for_load();
    LoadedWeights loaded;
    engine_ = std::make_unique<Engine>(std::move(model.graph), std::move(device_), threads_,
                                       input_names_of(model), loaded);
  }
  const auto scope = conditions_.for_run();
  outputs = engine_->run(arguments);
  for (size_t index = 0; index < results.size(); ++index) {
    if (const auto pinned = pinned_.find(results[index]); pinned != pinned_.end()) {
      outputs[index] = pinned->second;
    }
  }
  data.insert(data.end(), outputs.begin() + std::ssize(model.outputs), outputs.end());
  outputs.resize(model.outputs.size());
  for (size_t index = 0; index < data.size(); ++index) {
    results_[watched_[index]] = data[index];
  }
}

const Datum* WatchedRun::result_for(Value* value) const {
  const Value* survivor = lineage.survivor(value);
  const auto found = results_.find(survivor != nullptr ? survivor : value);
  return found == results_.end() ? nullptr : &found->second;
}

Specials specials_in(const Datum* datum) {
  Specials specials;
  if (datum != nullptr && datum->kind() == Datum::Kind::tensor &&
      is_float(datum->tensor().type())) {
    for (const double value : elements_of<double>(datum->tensor())) {
      specials.has_nan = specials.has_nan || std::isnan(value);
      specials.has_infinity = specials.has_infinity || std::isinf(value);
      specials.has_positive_infinity |= std::isinf(value) && value > 0;
    }
  }
  return specials;
}

}  // namespace tenon
