#include "ops/core/generator.h"

#include <bit>
#include <random>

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

}  // namespace tenon
