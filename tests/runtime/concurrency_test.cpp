// Many threads on the public API at once. These are chiefly for ThreadSanitizer.

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <thread>

#include "../temporary_folder.h"
#include "base/os/files.h"
#include "small_models.h"

namespace tenon {
namespace {

constexpr int width = 96;
constexpr int callers = 16;

std::string node(const std::string& type, std::initializer_list<std::string> inputs,
                 const std::string& output, const std::string& attributes = "") {
  std::string fields = field(2, output) + field(4, type) + attributes;
  for (const std::string& input : inputs) {
    fields += field(1, input);
  }
  return field(1, fields);
}

std::string integer_attribute(const std::string& name, int value) {
  return field(5, field(1, name) + field(3, value) + field(20, 2));
}

std::string value(const std::string& name, ElementType type, const std::string& shape) {
  return field(1, name) + field(2, field(1, field(1, static_cast<int>(type)) + field(2, shape)));
}

Tensor rows_of(int64_t count, int seed = 0) {
  Tensor rows(ElementType::float32, {count, width});
  for (float& element : rows.values<float>()) {
    element = std::sin(static_cast<float>(++seed)) / 4;
  }
  return rows;
}

/// y = softmax(x w) for x of float32[rows,96], with `more` nodes and outputs.
std::string layer(const std::string& more = "", int seed = 0) {
  const Tensor weights = rows_of(width, seed);
  const std::string initializer =
      field(1, width) + field(1, width) + field(2, 1) + field(8, "w") +
      field(9, std::string(static_cast<const char*>(weights.data()), weights.byte_size()));
  const std::string shape = field(1, field(2, "rows")) + field(1, field(1, width));
  const std::string graph =
      field(5, initializer) + node("MatMul", {"x", "w"}, "p") + node("Softmax", {"p"}, "y") +
      field(11, value("x", ElementType::float32, shape)) + field(12, field(1, "y")) + more;
  return field(1, 10) + field(7, graph) + field(8, field(2, 20));
}

/// A layer, a loop of `n` rounds around a product, a shape that depends on data, and text.
std::string everything(int seed = 0) {
  const std::string body =
      node("Identity", {"go"}, "on") + node("MatMul", {"h", "w"}, "m") +
      node("Tanh", {"m"}, "next") + field(11, value("round", ElementType::int64, "")) +
      field(11, value("go", ElementType::boolean, "")) + field(11, field(1, "h")) +
      field(12, field(1, "on")) + field(12, field(1, "next"));
  return layer(field(11, value("n", ElementType::int64, "")) +
                   node("Loop", {"n", "", "y"}, "looped",
                        field(5, field(1, "body") + field(6, body) + field(20, 5))) +
                   node("Relu", {"looped"}, "r") + node("NonZero", {"r"}, "where") +
                   node("ArgMax", {"p"}, "best") +
                   node("Cast", {"best"}, "text", integer_attribute("to", 8)) +
                   node("Cast", {"text"}, "again", integer_attribute("to", 7)) +
                   field(12, field(1, "where")) + field(12, field(1, "again")),
               seed);
}

NamedTensors feed(int64_t rows, int64_t rounds = 2) {
  return {{"x", rows_of(rows)}, {"n", Tensor::from<int64_t>({}, {rounds})}};
}

std::string bits_of(const std::vector<Tensor>& tensors) {
  std::string bits;
  for (const Tensor& tensor : tensors) {
    bits += tensor.description();
    bits.append(static_cast<const char*>(tensor.data()), tensor.byte_size());
  }
  return bits;
}

void at_once(const std::function<void(int)>& call) {
  // A std::latch would do, but that of mingw's GCC 12 sometimes wakes no one.
  std::atomic<int> arrived = 0;
  std::array<std::jthread, callers> threads;
  for (int caller = 0; caller < callers; ++caller) {
    threads[caller] = std::jthread([&, caller] {
      ++arrived;
      while (arrived < callers) {
        std::this_thread::yield();
      }
      call(caller);
    });
  }
}

TEST(Concurrency, CallersShareASessionItsPlansAndAProfile) {
  const Session alone = load(everything(), {.threads = 1});
  const Session shared = load(everything(), {.threads = 3});
  Profile profile;
  at_once([&](int caller) {
    for (const int64_t rows : {200, 1 + caller, 20 + caller, 40 + caller, 200}) {
      const RunOptions options{.profile = caller % 4 == 0 ? &profile : nullptr};
      EXPECT_TRUE(bits_of(shared.run(feed(rows), {"y", "where", "again"}, options)) ==
                  bits_of(alone.run(feed(rows))));
    }
  });
  EXPECT_EQ(std::ranges::count(profile.events(), ProfileEvent::Kind::run, &ProfileEvent::kind), 20);
}

TEST(Concurrency, ArenasAreTrimmedAmidRuns) {
  const Session session = load(negations(3), {.optimize = false});
  at_once([&](int caller) {
    for (int round = 0; round < 200; ++round) {
      const int64_t length = round == caller ? 50000 : 4;
      const Tensor output =
          session.run({{"v0", Tensor::from({length}, std::vector(length, 1.0F))}})[0];
      EXPECT_EQ(output.values<float>().back(), -1);
    }
  });
}

TEST(Concurrency, SessionsAreLoadedAndFreedWhileTheyShareWeights) {
  const std::array models = {everything(0), everything(1)};
  const std::array expected = {bits_of(load(models[0]).run(feed(5))),
                               bits_of(load(models[1]).run(feed(5)))};
  ASSERT_TRUE(expected[0] != expected[1]);
  at_once([&](int caller) {
    for (int round = 0; round < 6; ++round) {
      const int which = (caller + round) % 2;
      const Session session = load(models[which], {.threads = 2, .memory_limit = 1 << 22});
      EXPECT_TRUE(bits_of(session.run(feed(5))) == expected[which]);
    }
  });
}

TEST(Concurrency, CallersShareAMemoryLimit) {
  const Session session = load(everything(), {.threads = 2, .memory_limit = 1 << 20});
  const std::string expected = bits_of(session.run(feed(100)));
  std::array<std::vector<Tensor>, callers> kept;
  at_once([&](int caller) {
    for (int round = 0; round < 6; ++round) {
      try {
        kept[caller] = session.run(feed(round == 3 ? 3000 : 100));
        EXPECT_TRUE(bits_of(kept[caller]) == expected);
      } catch (const Error& error) {
        EXPECT_EQ(error.code(), ErrorCode::out_of_memory);
      }
    }
  });
  EXPECT_TRUE(bits_of(session.run(feed(100))) == expected);
}

TEST(Concurrency, EachCallerHasABinding) {
  const Session session = load(layer(), {.threads = 2});
  at_once([&](int caller) {
    const Tensor input = rows_of(64, caller);
    const Tensor output(ElementType::float32, input.shape());
    Binding binding(session);
    binding.bind_input("x", input);
    binding.bind_output("y", output);
    binding.start();
    binding.synchronize();
    EXPECT_TRUE(bits_of({output}) == bits_of(session.run({{"x", input}})));
  });
}

TEST(Concurrency, TrainersAndConversionsRunSideBySide) {
#ifdef _WIN32
  // There, a file that is being read cannot be replaced in one step.
  constexpr int output_count = callers;
#else
  constexpr int output_count = 2;
#endif
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "model.onnx";
  write_file_atomically(path, {layer()});
  const auto work = [&](int caller) {
    Trainer trainer(path, {.loss = Loss::mean_squared_error, .session = {.threads = 2}});
    trainer.step({{"x", rows_of(64)}, {"target", rows_of(64, 1)}});
    const std::filesystem::path output = folder.path() / std::to_string(caller % output_count);
    convert(path, output, {.quantize = CodeType::int8, .threads = 2});
    return bits_of({trainer.weights().at("w"), Session(output).run({{"x", rows_of(64)}})[0]});
  };
  const std::string expected = work(0);
  at_once([&](int caller) { EXPECT_TRUE(work(caller) == expected); });
}

TEST(Concurrency, OneFlagStopsEveryCaller) {
  const Session session = load(everything(), {.threads = 2});
  std::atomic<bool> stop = false;
  std::atomic<int> beats = 0;
  const RunOptions options{.stop = &stop, .heartbeat = [&] { stop = stop || ++beats >= 3; }};
  at_once([&](int /*caller*/) {
    EXPECT_THROW(session.run(feed(64, INT64_MAX), {"where"}, options), Error);
  });
  EXPECT_TRUE(bits_of(session.run(feed(64))) == bits_of(load(everything()).run(feed(64))));
}

TEST(Heartbeat, WhatItThrowsEndsTheRun) {
  const Session session = load(everything(), {.threads = 2});
  const RunOptions options{.heartbeat = [] { throw std::domain_error("enough"); }};
  EXPECT_THROW(session.run(feed(300, INT64_MAX), {"where"}, options), std::domain_error);
}

#ifdef FE_UPWARD
TEST(FloatMode, TheCallersRoundingAndFlagsStay) {
  const NamedTensors inputs = feed(200);
  const std::string model = everything();
  const std::string expected = bits_of(load(model, {.threads = 2}).run(inputs));
  std::fesetround(FE_UPWARD);
  std::feclearexcept(FE_ALL_EXCEPT);
  const std::vector<Tensor> outputs = load(model, {.threads = 2}).run(inputs);
  const int flags = std::fetestexcept(FE_ALL_EXCEPT);
  const int rounding = std::fegetround();
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(flags, 0);
  EXPECT_EQ(rounding, FE_UPWARD);
  EXPECT_TRUE(bits_of(outputs) == expected);
}
#endif

}  // namespace
}  // namespace tenon
