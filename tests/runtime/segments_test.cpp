#include <gtest/gtest.h>

#include "ops/framework/builder.h"
#include "runtime/execute/engine.h"
#include "runtime/session/devices.h"

namespace tenon {
namespace {

TEST(Segments, EachDoesOnlyWhatItsOutputsNeed) {
  Graph graph;
  Builder builder(graph, graph.nodes().end(), {"Test", ""});
  const Fact fact = Fact::of_shape(ElementType::float32, {100});
  Value* x = graph.add_input(fact);
  Value* late = graph.add_input(fact);
  // The nodes are in the reverse order of their segments, and all read one temporary.
  Value* square = builder.add("Mul", {x, x});
  Value* third = builder.add("Sub", {square, late});
  Value* second = builder.add("Add", {square, x});
  for (Value* output : {builder.add("Neg", {square}), second, third}) {
    graph.add_output(output);
  }
  const Engine engine(std::move(graph), open_device({}), std::array<size_t, 2>{1, 2},
                      {"x", "late"});
  const auto plan = engine.plan(std::vector<Shape>(2, {100}));
  ASSERT_EQ(plan->segments.size(), 3);

  std::vector<std::vector<float>> buffers;
  std::vector<void*> addresses;
  for (const int64_t bytes : plan->endpoint_bytes) {
    addresses.push_back(buffers.emplace_back(bytes / sizeof(float), 3.0F).data());
  }
  const auto outputs_after = [&](size_t segment) {
    engine.run_segment(plan, segment, addresses);
    return std::array{buffers[2][99], buffers[3][99], buffers[4][99]};
  };
  EXPECT_EQ(outputs_after(0), (std::array{-9.0F, 3.0F, 3.0F}));
  EXPECT_EQ(outputs_after(1), (std::array{-9.0F, 12.0F, 3.0F}));
  buffers[1][99] = 5;
  EXPECT_EQ(outputs_after(2), (std::array{-9.0F, 12.0F, 4.0F}));
  EXPECT_EQ(plan->segments[2].uses_endpoint, (std::vector{false, true, false, false, true, true}));
}

}  // namespace
}  // namespace tenon
