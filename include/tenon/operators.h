#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tenon/export.h"

namespace tenon {

struct OperatorInfo {
  /// How its nodes run.
  enum class Form : std::uint8_t {
    elementwise,  ///< As part of an element-wise program, on the session's device.
    primitives,   ///< As views and kernels, on the session's device.
    expanded,     ///< As other operators.
    planned,      ///< Not at all: its result follows from the shapes.
    host,         ///< On the CPU, whatever the session's device.
  };

  /// The default one is "ai.onnx".
  std::string domain;
  std::string name;
  Form form = Form::primitives;
  /// Never true for an expanded one, which has a gradient if its parts do.
  bool has_gradient = false;
};

/// The operators that Tenon has.
TENON_API std::vector<OperatorInfo> supported_operators();

}  // namespace tenon
