#pragma once

#include "onnx/import.h"
#include "passes/lineage.h"
#include "runtime/execute/engine.h"
#include "runtime/session/conditions.h"
#include "tenon/reports.h"

namespace tenon {

/// One run of a model, with every value of its main graph kept. Values become outputs only after
/// the rewrites, so watching them changes no fusion.
class WatchedRun {
  Conditions conditions_;

 public:
  /// On the CPU, a half precision gets the rewrite of the GPU and runs in that type.
  WatchedRun(const std::filesystem::path& path, const SessionOptions& options,
             std::unique_ptr<Device> device);

  /// Whatever reads this value of the graph as it was read gets `tensor` instead. It comes before
  /// the run.
  void pin(Value* value, const Tensor& tensor);
  /// Only once.
  void run(const NamedData& inputs);

  /// What the run had for a value of the graph as it was read; null if it had nothing.
  const Datum* result_for(Value* value) const;
  /// False for weights that are multiplied or looked up, which are not searched.
  bool is_constant_with_infinity(const Value* value) const { return infinite_.contains(value); }
  bool uses(ElementType type) const { return types_.contains(type); }

  /// Its graph moves into the engine.
  onnx::Model model;
  Lineage lineage;
  /// The model's own.
  std::vector<Datum> outputs;

 private:
  void note_types();
  void note_infinities();

  std::set<ElementType> types_;
  std::set<const Value*> infinite_;
  /// The graph's inputs, and then what follows the model's own outputs.
  std::vector<const Value*> watched_;
  std::map<const Value*, Datum> results_;
  std::map<const Value*, Tensor> pinned_;
  int threads_;
  /// It moves into the engine.
  std::unique_ptr<Device> device_;
  std::unique_ptr<Engine> engine_;
};

/// What is not finite in a value.
struct Specials {
  bool has_nan = false;
  bool has_infinity = false;
  /// A negative one may be a mask, or the logarithm of 0.
  bool has_positive_infinity = false;

  bool any() const { return has_nan || has_infinity; }
};

/// Nothing for null, or for anything but a tensor of floats.
Specials specials_in(const Datum* datum);

/// Those that the trial gives, and made-up ones for the rest.
NamedData inputs_for(const Trial& trial, const std::vector<ValueInfo>& inputs);

/// Each one's type and shape.
std::map<std::string, std::string> describe_each(const NamedData& data);

}  // namespace tenon
