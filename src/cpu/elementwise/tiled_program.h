#pragma once

// An Elementwise operation, made ready to give any stretch of its result.

#include "base/function_ref.h"
#include "cpu/elementwise/tile_plan.h"

namespace tenon::cpu {

struct alignas(16) ByteTable : std::array<std::uint8_t, 256> {};

class TiledProgram {
 public:
  /// Puts `count` elements of the result, from the position `begin` on, in `target`.
  using Compute = FunctionRef<void(int64_t begin, int64_t count, void* target)>;

  static bool can_run(const Operation& operation);
  /// The operation must outlive it.
  TiledProgram(const Kernels& kernels, const Operation& operation);

  const TilePlan& plan() const { return plan_; }
  int64_t scratch_bytes() const { return (plan_.registers + 1) * plan_.register_bytes; }
  double cycles_per_element() const {
    return plan_.cycles_per_tile / static_cast<double>(plan_.tile_length);
  }

  /// If it is no more than a ramp of its first input, with constants.
  std::optional<Ramp> as_ramp() const;

  /// Works out what all tiles share, and lends `work` the means to compute them.
  void use(Addresses addresses, std::byte* scratch, FunctionRef<void(Compute)> work) const;

 private:
  const Kernels& kernels_;
  const Operation& operation_;
  TilePlan plan_;
  std::vector<ByteTable> tables_;
};

}  // namespace tenon::cpu
