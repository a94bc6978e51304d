#pragma once

// Random numbers. Draw i of a stream is a hash of its key and i (SplitMix64), so threads can share
// a run's draws out and get the same numbers as one thread would.

#include <atomic>
#include <cstdint>
#include <optional>

#include "ops/framework/computation.h"

namespace tenon {

/// The draws of one run.
struct Draws {
  std::uint64_t key;

  /// At least 0 and below 1.
  double uniform(int64_t index) const;
};

/// The same as a formula, from an int64 key and index.
Term uniform_draw(Term key, Term index);

/// One node's source of draws. Runs may use it at the same time.
class Generator {
 public:
  explicit Generator(std::optional<double> seed) : seed_(seed) {}

  /// With a seed, the n-th call always gives the same draws. Without one, each call asks the system
  /// for a key, so processes that are forked from one another differ too.
  Draws next_run();

  /// From now on, the generators without a seed share one that has this seed.
  static void seed_all(int64_t seed);

 private:
  std::optional<double> seed_;
  std::atomic<std::uint64_t> runs_ = 0;
};

inline constexpr std::string_view generator_attribute = "generator";

/// Turns the seed into a generator. Only Dropout's seed is an integer.
template <typename Seed = float>
void attach_generator(Attributes& attributes) {
  std::optional<double> seed;
  if (attributes.has("seed")) {
    seed = static_cast<double>(attributes.required<Seed>("seed"));
  }
  attributes.set(generator_attribute, std::any(std::make_shared<Generator>(seed)));
}

Draws draws_of(const Computation& computation);

/// The shape rule of a node whose first input is the shape.
void drawn_shape(Inference& inference);

/// Makes the output from blocks that fill(first, values) draws. Every `first` is even.
void fill_output(Computation& computation, FunctionRef<void(int64_t, std::span<double>)> fill);

}  // namespace tenon
