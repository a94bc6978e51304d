#include "ops/random/generator.h"

#include <bit>
#include <random>

#include "base/numeric/elements.h"
#include "base/threads/thread_pool.h"

namespace tenon {
namespace {

using std::uint64_t;

uint64_t hash(uint64_t key, uint64_t index) {
  uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

std::atomic<bool> has_shared_seed = false;
std::atomic<uint64_t> shared_key = 0;
std::atomic<uint64_t> shared_runs = 0;

}  // namespace

double Draws::uniform(int64_t index) const {
  return static_cast<double>(hash(key, index) >> 11) * 0x1p-53;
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
