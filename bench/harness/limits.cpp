// Measures what this machine can do at best. `limits THREADS` prints its float32 operations and its
// bytes read from memory, each per second. Compile it with -O2 -march=native.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

namespace {

#ifdef __AVX512F__
constexpr int lanes = 16;
#elif defined(__AVX__)
constexpr int lanes = 8;
#else
constexpr int lanes = 4;
#endif
using Vector [[gnu::vector_size(lanes * sizeof(float))]] = float;

constexpr int chains = 12;
constexpr long rounds = 5'000'000;
constexpr size_t floats_per_thread = size_t{128} << 20;

volatile float sink = 1;

void multiply_and_add(int /*thread*/) {
  const Vector factor = Vector{} + sink / 2;
  Vector sums[chains];
  for (Vector& sum : sums) {
    sum = Vector{} + sink;
  }
  for (long round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (Vector& sum : sums) {
      sum = sum * factor + factor;
    }
  }
  for (const Vector& sum : sums) {
    sink = sum[0];
  }
}

/// Four streams at once keep more reads in flight than one.
void read_through(const std::vector<float>& memory) {
  const size_t quarter = memory.size() / 4;
  float total = 0;
  for (size_t index = 0; index < quarter; index += 16) {
    const float* line = memory.data() + index;
    total += (line[0] + line[quarter]) + (line[2 * quarter] + line[3 * quarter]);
  }
  sink = total;
}

template <typename Work>
double best_seconds(int threads, int tries, Work work) {
  double best = 1e9;
  for (int attempt = 0; attempt < tries; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    {
      std::vector<std::jthread> workers;
      workers.reserve(threads);
      for (int thread = 0; thread < threads; ++thread) {
        workers.emplace_back(work, thread);
      }
    }
    best = std::min(
        best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const int threads = std::stoi(arguments[1]);
  const double operations = 2.0 * lanes * chains * rounds * threads;
  const std::vector memory(threads,
                           std::vector<float>(floats_per_thread / std::max(threads / 4, 1), 1));
  const double bytes = static_cast<double>(memory[0].size() * sizeof(float)) * threads;
  std::printf("%g %g\n", operations / best_seconds(threads, 50, multiply_and_add),
              bytes / best_seconds(threads, 15, [&](int thread) { read_through(memory[thread]); }));
}
