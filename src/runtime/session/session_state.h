#pragma once

#include "onnx/import.h"
#include "runtime/execute/engine.h"
#include "runtime/session/arguments.h"
#include "runtime/session/conditions.h"
#include "tenon/binding.h"

namespace tenon {

struct Session::State {
  /// Its graph has moved into the engine.
  onnx::Model model;
  std::unique_ptr<Engine> engine;
  Location location;
  Conditions conditions;
  NameIndex output_index{};

  static std::shared_ptr<const State> load(FunctionRef<onnx::Model()> read,
                                           const SessionOptions& options);

  /// For NamedTensors and NamedData.
  template <typename Named>
  std::vector<Datum> run(const Named& inputs, const RunOptions& options = {},
                         Placement* placement = nullptr) const;
};

}  // namespace tenon
