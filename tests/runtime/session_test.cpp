// The public C++ API. Operators and rewrites are tested from Python, where models are easier to
// write.

#include <gtest/gtest.h>
#include <tenon/tenon.h>

#include <atomic>
#include <thread>

#include "../temporary_folder.h"
#include "base/os/files.h"
#include "small_models.h"

namespace tenon {
namespace {

TEST(Session, RunsAFile) {
  const TemporaryFolder folder;
  write_file_atomically(folder.path() / "model.onnx", {negations(1)});
  const Session session(folder.path() / "model.onnx");
  EXPECT_EQ(session.inputs().at(0).description(), "float32[length]");
  EXPECT_EQ(session.outputs().at(0).name, "v1");

  std::vector<float> values = {1, -2};
  const Tensor borrowed = Tensor::borrow(ElementType::float32, {2}, values.data());
  const Tensor output = session.run({{"v0", borrowed}}, {"v1"}).at(0);
  EXPECT_EQ(output.shape(), Shape{2});
  EXPECT_EQ(output.values<float>()[1], 2);
}

TEST(Backprop, RunsBothPassesOnTheCallersMemory) {
  const std::string model = negations(3);
  const std::vector<size_t> first = {0};
  const Backprop backprop(std::as_bytes(std::span(model)), first, first);
  EXPECT_THROW(backprop.plan(std::vector<Shape>{{2}, {3}}), Error);
  const Backprop::Passes passes = backprop.plan(std::vector<Shape>{{2}, {2}});

  using Pair = std::array<float, 2>;
  Pair input = {1, 2};
  Pair seed = {3, 4};
  Pair output{};
  Pair gradient{};
  std::vector<std::byte> tape(passes.tape_bytes());
  passes.forward(std::vector<void*>{input.data(), nullptr, output.data(), nullptr, tape.data()});
  EXPECT_EQ(output, (Pair{-1, -2}));
  EXPECT_THROW(passes.backward(std::vector<void*>(5)), Error);
  passes.backward(std::vector<void*>{nullptr, seed.data(), nullptr, gradient.data(), tape.data()});
  EXPECT_EQ(gradient, (Pair{-3, -4}));
}

TEST(Trainer, FitsAWeight) {
  // y = x * w, for float32[1] each, where w starts as 0.
  const std::string type = field(2, field(1, field(1, 1) + field(2, field(1, field(1, 1)))));
  const std::string weight =
      field(1, 1) + field(2, 1) + field(8, "w") + field(9, std::string(4, 0));
  const std::string node = field(1, "x") + field(1, "w") + field(2, "y") + field(4, "Mul");
  const std::string graph = field(1, node) + field(5, weight) + field(11, field(1, "x") + type) +
                            field(12, field(1, "y") + type);
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "model.onnx";
  write_file_atomically(path, {field(1, 10) + field(7, graph) + field(8, field(2, 20))});

  Trainer trainer(
      path,
      {.loss = Loss::mean_squared_error, .optimizer = Sgd{.learning_rate = 0.5}, .weights = {"w"}});
  const Tensor one = Tensor::from<float>({1}, {1});
  EXPECT_EQ(trainer.step({{"x", one}, {"target", Tensor::from<float>({1}, {3})}}), 9);
  trainer.export_model(path);
  EXPECT_EQ(Session(path).run({{"x", one}}).at(0).values<float>()[0], 3);
}

ErrorCode code_of(void (*work)()) {
  try {
    work();
  } catch (const Error& error) {
    return error.code();
  }
  ADD_FAILURE() << "nothing was thrown";
  return ErrorCode::failure;
}

TEST(Session, ErrorsHaveCodes) {
  EXPECT_EQ(code_of([] { const Session session("absent.onnx"); }), ErrorCode::no_such_file);
  EXPECT_EQ(code_of([] { load("text"); }), ErrorCode::damaged_file);
  EXPECT_EQ(code_of([] { load(negations(1)).run({{"v0", Tensor()}}); }),
            ErrorCode::invalid_argument);
  EXPECT_EQ(code_of([] { load(negations(1), {.device = DeviceKind::cuda, .device_id = 99}); }),
            ErrorCode::device_unavailable);
}

TEST(Session, RunsFromManyThreadsWithChangingShapes) {
  const Session session = load(negations(3), {.threads = 2});
  std::atomic<int> wrong = 0;
  std::vector<std::jthread> callers(8);
  for (size_t caller = 0; caller < callers.size(); ++caller) {
    callers[caller] = std::jthread([&, caller] {
      for (int64_t round = 0; round < 100; ++round) {
        const int64_t length = 1 + round * 1500;
        const auto value = static_cast<float>(caller);
        const Tensor input = Tensor::from({length}, std::vector(length, value));
        const Tensor output = session.run({{"v0", input}}).at(0);
        wrong += std::ranges::count(output.values<float>(), -value) == length ? 0 : 1;
      }
    });
  }
  callers.clear();
  EXPECT_EQ(wrong, 0);
}

TEST(Session, DepthOfTheGraphDoesNotUseTheStack) {
  for (const bool optimize : {true, false}) {
    const Session session = load(negations(30001), {.optimize = optimize});
    EXPECT_EQ(session.run({{"v0", Tensor::from<float>({1}, {5})}}).at(0).values<float>()[0], -5);
  }
}

TEST(Session, TakesAndGivesSequences) {
  const std::string type = field(2, field(4, field(1, field(1, field(1, 1)))));
  const std::string graph = field(11, field(1, "s") + type) + field(12, field(1, "t") + type) +
                            field(1, field(1, "s") + field(2, "t") + field(4, "SequenceErase"));
  const Session session = load(field(1, 10) + field(7, graph) + field(8, field(2, 20)));
  EXPECT_EQ(session.inputs().at(0).description(), "sequence of float32[...]");

  const Tensor first = Tensor::from<float>({1}, {7});
  const Datum output = session.run_data({{"s", Datum::sequence({first, first})}}).at(0);
  ASSERT_EQ(output.items().size(), 1);
  EXPECT_EQ(output.items()[0].tensor().values<float>()[0], 7);
  EXPECT_NE(output.items()[0].tensor().data(), first.data());
  EXPECT_THROW(session.run({{"s", first}}), Error);
  EXPECT_THROW(session.run_data({{"s", Datum::sequence({Datum()})}}), Error);
}

TEST(Datum, ATableIsASequenceOfMaps) {
  const Tensor keys = Tensor::from<int64_t>({2}, {4, 9});
  const Datum table = Datum::table(keys, Tensor::from<float>({3, 2}, {0, 1, 2, 3, 4, 5}));
  const Datum copy = table.clone();
  EXPECT_TRUE(copy.is_table());
  EXPECT_NE(copy.values().data(), table.values().data());
  EXPECT_EQ(copy.description(), "a sequence of 3");
  ASSERT_EQ(copy.items().size(), 3);
  EXPECT_EQ(copy.items()[2].keys().values<int64_t>()[1], 9);
  EXPECT_EQ(copy.items()[2].values().values<float>()[1], 5);
  EXPECT_FALSE(copy.items()[2].is_table());
  EXPECT_THROW(Datum::sequence({copy.items()[0]}).keys(), Error);
  EXPECT_THROW(Datum::table(keys, Tensor(ElementType::float32, {2, 3})), Error);
}

TEST(Session, CallsACustomOperator) {
  const auto twice = [](std::span<const Tensor> inputs, const NodeAttributes& /*attributes*/) {
    Tensor output = inputs[0].clone();
    for (float& value : output.values<float>()) {
      value = value < 0 ? throw std::domain_error("a negative number") : 2 * value;
    }
    return std::vector{output};
  };
  const Session session = load(negations(3), {.custom_operators = {{"", "Neg", twice}}});
  EXPECT_EQ(session.run({{"v0", Tensor::from<float>({1}, {5})}}).at(0).values<float>()[0], 40);
  try {
    session.run({{"v0", Tensor::from<float>({1}, {-5})}});
    FAIL() << "nothing was thrown";
  } catch (const Error& error) {
    EXPECT_TRUE(std::string_view(error.what()).starts_with("Neg \"v1\": a negative number"));
  }
  EXPECT_THROW(load(negations(1), {.custom_operators = {{"", "Neg", nullptr}}}), Error);
}

}  // namespace
}  // namespace tenon
