// The targets that load a model and use it.

#include <cstdlib>
#include <thread>

#include "base/os/processor.h"
#include "base/types.h"
#include "model_case.h"
#include "targets.h"
#include "tenon/convert.h"
#include "tenon/reports.h"
#include "tenon/trainer.h"

namespace tenon::fuzz {
namespace {

/// A Loop may rightly run for ever, so a run is stopped once it has had a while.
class Watchdog {
 public:
  static const std::atomic<bool>* start_run() {
    static Watchdog* const watchdog = new Watchdog;
    watchdog->ticks_ = 0;
    watchdog->stop_ = false;
    return &watchdog->stop_;
  }

 private:
  Watchdog() {
    std::thread([this] {
      while (true) {
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        stop_ = ++ticks_ > 2;
      }
    }).detach();
  }

  std::atomic<int> ticks_ = 0;
  std::atomic<bool> stop_ = false;
};

/// What a case cannot hold as an initialiser is made up: a map, or a sequence of two.
Datum make_up_container(const ValueInfo& input) {
  const auto pair_of = [](ElementType type) {
    NamedData data;
    make_up_inputs({{"x", type, std::vector<Axis>{{2, ""}}}}, {}, data);
    return data.at("x").tensor();
  };
  if (input.wrapping.key_type != ElementType::undefined) {
    return Datum::map(pair_of(input.wrapping.key_type), pair_of(input.type));
  }
  return Datum::sequence({pair_of(input.type), pair_of(input.type)});
}

void choose_instruction_set(ModelCase& choices) {
  static const std::vector<Isa> sets = supported_isas();
  // The best comes first.
  const Isa chosen = sets[sets.size() - 1 - choices.choose(sets.size())];
  setenv("TENON_ISA", std::string(name_of(chosen)).c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
}

bool has_subgraph_that_repeats(std::string_view model) {
  return model.find("Loop") != std::string_view::npos;
}

void convert_case(ModelCase& given, const std::filesystem::path& file, bool may_run) {
  ConvertOptions options{.threads = 1};
  const size_t kind = given.choose(7);
  if (kind == 1 || kind == 2 || kind == 3) {
    options.precision = kind == 1 ? Precision::bfloat16 : Precision::float16;
    options.converts_io = given.choose(2) == 1;
  }
  if (kind >= 3) {
    options.quantize = kind <= 4 ? CodeType::int4 : CodeType::int8;
    options.block_size = 16;
  }
  if (may_run && (kind == 2 || kind == 6)) {
    options.calibration = {given.inputs};
  }
  if (may_run && given.choose(2) == 1) {
    options.samples = {given.inputs};
  }
  to_json(convert(file, scratch_path("converted.onnx"), options));
}

void train_case(const ModelCase& given, const std::filesystem::path& file) {
  Trainer trainer(file, {.loss = Loss::mean_squared_error, .session = {.threads = 1}});
  NamedTensors inputs = given.inputs;
  inputs["target"] = Session(file, {.threads = 1}).run(given.inputs).at(0);
  trainer.step(inputs);
  trainer.export_model(scratch_path("trained.onnx"));
}

}  // namespace

void load_and_run(std::string_view bytes) {
  ModelCase given(bytes);
  const bool optimize = given.choose(4) != 3;
  const bool use_bfloat16 = given.choose(4) == 3;
  choose_instruction_set(given);
  const Session session =
      Session::from_bytes(std::as_bytes(std::span(given.model)),
                          {.threads = 1, .optimize = optimize, .use_bfloat16 = use_bfloat16});
  // A loaded model must not read its bytes again.
  given.model = std::string();
  given.model.shrink_to_fit();
  NamedData inputs(given.inputs.begin(), given.inputs.end());
  for (const ValueInfo& input : session.inputs()) {
    if (input.wrapping.container != Wrapping::Container::none) {
      inputs[input.name] = make_up_container(input);
    }
  }
  std::vector<std::string> names;
  for (const ValueInfo& output : session.outputs()) {
    names.push_back(output.name);
  }
  for (const Datum& output : session.run_data(inputs, names, {.stop = Watchdog::start_run()})) {
    // The copy reads every element.
    output.clone();
  }
}

void use_tools(std::string_view bytes) {
  ModelCase given(bytes);
  const std::filesystem::path file = scratch_file("model.onnx", given.model);
  // The tools take no flag that stops a run.
  const bool may_run = !has_subgraph_that_repeats(given.model);
  const Trial trial{{.threads = 1}, {given.inputs.begin(), given.inputs.end()}};
  const size_t tool = given.choose(8);
  if (tool < 4 || !may_run) {
    convert_case(given, file, may_run);
  } else if (tool < 6) {
    train_case(given, file);
  } else if (tool == 6) {
    to_text(inspect(file, trial));
  } else {
    to_text(verify(file, trial));
  }
}

}  // namespace tenon::fuzz
