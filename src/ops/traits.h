#pragma once

// What an operator tells the passes and the tools about itself. None of them lists operators.

#include <cstdint>
#include <string_view>

namespace tenon {

/// Some of a node's inputs: bit i stands for input i, and bit 31 for all from there on.
struct InputSet {
  std::uint32_t bits = 0;

  static constexpr InputSet only(size_t input) { return {1U << input}; }
  static constexpr InputSet from(size_t input) { return {~0U << input}; }
  constexpr bool contains(size_t input) const {
    return (bits >> (input < 31 ? input : 31) & 1) != 0;
  }
};

/// An operator's part in mixed precision.
enum class Role : std::uint8_t {
  /// It stays float32. An element-wise operator that states no role counts as `arithmetic`.
  none,
  /// It is the reason for mixed precision, and runs in the half type whatever its inputs are in.
  gemm,
  /// The rest run in the half type once an input is. This one is a row of a table of weights.
  lookup,
  norm,
  arithmetic,
  movement,
  /// Movement that costs nothing.
  view,
};

/// How large a result may be.
enum class Growth : std::uint8_t {
  /// About as large as the inputs.
  steady,
  /// Modest, however large the inputs are.
  bounded,
  /// Far larger than the inputs, or a count.
  grows,
};

/// Whether a back end with no arithmetic in the half types should run it in float32.
enum class Widening : std::uint8_t {
  /// An element-wise operator is widened all the same, once one of its inputs is.
  never,
  /// Only to keep a chain of wide values going. Widening a cache or a table would cost time.
  in_chain,
  always,
};

enum class Randomness : std::uint8_t { never, in_training, always };

struct Traits {
  Role role = Role::none;
  Growth growth = Growth::steady;
  Widening widening = Widening::never;
  /// Angles, places and whatever else a half type is too coarse for.
  InputSet exact_inputs{};
  /// Inputs for which the half type's largest value does as well as any larger, like a mask.
  InputSet mask_inputs{};
  /// Inputs that a GEMM or a norm multiplies by, besides its first two. It adds the others.
  InputSet scale_inputs{};
  /// Inputs that stay float32 when the others become a half type.
  InputSet float32_inputs{};
  /// Floats that are no weights, so a trainer leaves them alone.
  InputSet untrained_inputs{};
  /// Inputs that broadcast to the result but for their last axis, if each row along that axis gives
  /// only its own row of the result. All those of an element-wise operator count without saying so.
  InputSet row_inputs{};
  /// Inputs whose elements its results only select and rearrange, whatever their values.
  InputSet moved_inputs{};
  /// It is large where its input is tiny.
  bool inverts = false;
  /// It takes the exponentials of its input's differences.
  bool reads_scores = false;
  /// Its element types are part of its meaning, so no pass changes them.
  bool converts = false;

  Randomness randomness = Randomness::never;
  /// The least change in an input may reorder its output.
  bool ranks = false;
  /// Other runtimes look for it, so a converted file keeps it even if its inputs are constants.
  bool is_marker = false;
  /// It cannot fail and is quick, so it may be folded while a file is written.
  bool folds_cheaply = false;
  /// For one with a `compute` hook, why it runs on the host. An empty reason is not reported.
  std::string_view host_reason = "it has no GPU kernel";
};

inline constexpr Traits norm_traits{
    .role = Role::norm, .growth = Growth::bounded, .widening = Widening::always};
inline constexpr Traits view_traits{.role = Role::view,
                                    .widening = Widening::in_chain,
                                    .moved_inputs = InputSet::only(0),
                                    .folds_cheaply = true};
inline constexpr Traits slicing_traits{.role = Role::movement,
                                       .widening = Widening::in_chain,
                                       .moved_inputs = InputSet::only(0),
                                       .folds_cheaply = true};
inline constexpr Traits random_traits{.randomness = Randomness::always,
                                      .host_reason = "random numbers are drawn on the host"};
inline constexpr std::string_view shape_from_data = "its data decides the shape of its output";

}  // namespace tenon
