#include "ops/random/generator.h"

#include <bit>
#include <random>

#include "base/numeric/elements.h"
#include "base/threads/thread_pool.h"

namespace tenon {
namespace {

using std::uint64_t;

constexpr uint64_t golden_gamma = 0x9e3779b97f4a7c15;
/// Each is a shift and a factor.
constexpr auto mixing_rounds = std::to_array<std::pair<int, uint64_t>>(
    {{30, 0xbf58476d1ce4e5b9}, {27, 0x94d049bb133111eb}, {31, 1}});
/// Those of a hash that a float64 has no room for.
constexpr int spare_bits = 11;

uint64_t hash(uint64_t key, uint64_t index) {
  uint64_t bits = key + (index + 1) * golden_gamma;
  for (const auto& [shift, factor] : mixing_rounds) {
    bits = (bits ^ bits >> shift) * factor;
  }
  return bits;
}

std::atomic<bool> has_shared_seed = false;
std::atomic<uint64_t> shared_key = 0;
std::atomic<uint64_t> shared_runs = 0;

}  // namespace

double Draws::uniform(int64_t index) const {
  return static_cast<double>(hash(key, index) >> spare_bits) * 0x1p-53;
}

Term uniform_draw(Term key, Term index) {
  const auto word = [&](uint64_t bits) {
    return load_constant(*key.program, ElementType::int64, &bits);
  };
  const auto shifted = [&](Term bits, int count) {
    return apply(Opcode::bit_and, apply(Opcode::shift_right, bits, word(count)),
                 word(~uint64_t{0} >> count));
  };
  Term bits = key + (index + 1) * word(golden_gamma);
  for (const auto& [shift, factor] : mixing_rounds) {
    bits = apply(Opcode::bit_xor, bits, shifted(bits, shift)) * word(factor);
  }
  return cast(shifted(bits, spare_bits), ElementType::float64) * 0x1p-53;
}

void Generator::seed_all(int64_t seed) {
  shared_key = hash(seed, 0);
  shared_runs = 0;
  has_shared_seed = true;
}

Draws Generator::next_run() {
  if (seed_) {
    return {hash(hash(std::bit_cast<uint64_t>(*seed_), 0), runs_++)};
  }
  if (has_shared_seed) {
    return {hash(shared_key, shared_runs++)};
  }
  std::random_device system;
  const uint64_t high = system();
  return {high << 32 | system()};
}

Draws draws_of(const Computation& computation) {
  using Shared = std::shared_ptr<Generator>;
  return (*computation.attributes().attached<Shared>(generator_attribute))->next_run();
}

void drawn_shape(Inference& inference) {
  if (const std::optional<Dims> shape = inference.sizes(0)) {
    inference.set_shape(*shape);
  }
}

void fill_output(Computation& computation, FunctionRef<void(int64_t, std::span<double>)> fill) {
  constexpr int64_t block_size = 2048;
  Tensor result(computation.output_type(), computation.output_shape());
  parallel_for(computation.threads, ceil_div(result.size(), block_size), [&](int64_t block, int) {
    const Run run{block * block_size, std::min(block_size, result.size() - block * block_size)};
    std::array<double, block_size> values{};
    fill(run.offset, std::span(values).first(round_up(run.count, 2)));
    store_elements(result.type(), result.data(), run, values.data());
  });
  computation.results = {result};
}

}  // namespace tenon
