#pragma once

#include "runtime/memory/weights.h"
#include "runtime/plan/plan.h"

namespace tenon {

/// Where a buffer lives.
struct Home {
  enum class Kind : std::uint8_t { arena, fixed, input, output };
  Kind kind = Kind::arena;
  size_t index = 0;
  void* address = nullptr;
};

/// By buffer.
struct Buffers {
  std::vector<int64_t> bytes;
  std::vector<Home> homes;
};

/// Walks a stage once with constant sizes. It infers each node, computes it at once if it is shape
/// arithmetic, and lowers it otherwise. That gives the plan its operations, outputs and constants.
Buffers trace(const Stage& stage, const std::vector<Fact>& inputs, const Weights& weights,
              Device& device, const std::vector<std::string>& input_names, Plan& plan);

}  // namespace tenon
