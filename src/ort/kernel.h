#pragma once

// What a native custom operator can ask about its node, and about one call.

#include "ort/environment.h"
#include "ort/value.h"

namespace tenon::ort {

/// What the operators of one session share.
struct KernelSurroundings {
  Logger logger;
  Entries entries;
  int threads;
};

struct KernelInfo {
  std::shared_ptr<const KernelSurroundings> surroundings;
  std::string domain;
  std::string operator_name;
  int first_opset;
  /// Its constants are in `constants`.
  CustomNode node;
  std::vector<std::optional<Value>> constants{};
  std::vector<ElementType> output_types{};
};

struct KernelContext {
  const KernelInfo& info;
  /// Absent for an input that is left out, and for an output that has not been asked for.
  std::vector<std::optional<Value>> inputs{};
  std::vector<std::optional<Value>> outputs{};
};

}  // namespace tenon::ort
