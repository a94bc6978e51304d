#include "runtime/memory/memory_plan.h"

#include <gtest/gtest.h>

#include <random>

#include "primitives/layout.h"

namespace tenon {
namespace {

TEST(MemoryPlan, AChainNeedsTwoBlocks) {
  std::vector<Lifetime> chain(100);
  for (int64_t step = 0; step < std::ssize(chain); ++step) {
    chain[step] = {4096, step, step + 1};
  }
  EXPECT_EQ(plan_memory(chain).total_bytes, 2 * 4096);
}

TEST(MemoryPlan, BlocksInUseAtOnceNeverOverlap) {
  std::mt19937 random(2);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  for (int round = 0; round < 200; ++round) {
    std::vector<Lifetime> blocks(40);
    for (Lifetime& block : blocks) {
      const int64_t first = below(30);
      block = {1 + below(5000), first, first + below(8)};
    }
    const MemoryPlan plan = plan_memory(blocks);
    for (size_t one = 0; one < blocks.size(); ++one) {
      const int64_t end = plan.offsets[one] + blocks[one].bytes;
      ASSERT_EQ(plan.offsets[one] % buffer_alignment, 0);
      ASSERT_LE(end, plan.total_bytes);
      for (size_t other = 0; other < one; ++other) {
        const bool apart_in_time = blocks[one].last_step < blocks[other].first_step ||
                                   blocks[other].last_step < blocks[one].first_step;
        const bool apart_in_space = end <= plan.offsets[other] ||
                                    plan.offsets[other] + blocks[other].bytes <= plan.offsets[one];
        ASSERT_TRUE(apart_in_time || apart_in_space);
      }
    }
  }
}

}  // namespace
}  // namespace tenon
