// The arguments of recurrence.cu, and which of its kernels runs.

#include "cuda/device/steps.h"
#include "cuda/driver/stream.h"
#include "cuda/jit/compiler.h"
#include "cuda/jit/grids.h"
#include "cuda/recurrent/recurrence_parameters.h"

namespace tenon::cuda {
namespace {

/// One block reads this many bytes of weights in about the time of a launch.
constexpr int64_t small_weights = 96 << 10;
/// If a step would read more bytes than this, sequences share their reads of the weights.
constexpr int64_t heavy_step = 16 << 20;
constexpr int64_t widest_load_bytes = 16;

Phase first_phase_of(const Recurrence& recurrence) {
  if (recurrence.cell == Recurrence::Cell::gru) {
    return recurrence.linear_before_reset ? Phase::gru : Phase::gru_gates;
  }
  return recurrence.cell == Recurrence::Cell::lstm ? Phase::lstm : Phase::plain;
}

bool rows_are_aligned(const Operation& operation) {
  const auto is_aligned = [](const Layout& layout) {
    return !layout.is_present() ||
           (layout.alignment % widest_load_bytes == 0 &&
            layout.extent(-1) * width_of(layout.type) % widest_load_bytes == 0);
  };
  return is_aligned(operation.outputs[Recurrence::final_hidden]) &&
         std::ranges::all_of(std::span(operation.inputs).subspan(Recurrence::gate_weights(0)),
                             is_aligned);
}

RecurrenceArguments arguments_of(const Recurrence& recurrence, const Operation& operation) {
  static_assert(static_cast<int>(GateFunction::Kind::softplus) ==
                static_cast<int>(GateKind::softplus));
  const Layout& output = operation.output();
  RecurrenceArguments a{};
  for (size_t number = 0; number < recurrence.directions.size(); ++number) {
    const Recurrence::Direction& direction = recurrence.directions[number];
    a.directions[number].reversed = direction.reversed;
    std::ranges::transform(
        direction.functions, a.directions[number].functions, [](const GateFunction& function) {
          return Gate{static_cast<GateKind>(function.kind), function.alpha, function.beta};
        });
  }
  a.steps = output.shape[0];
  a.direction_count = output.shape[1];
  a.batch = output.shape[2];
  a.units = output.shape[3];
  a.width = recurrence.gates() * a.units;
  std::copy_n(operation.inputs[Recurrence::projected].strides.begin(), 2, a.projected_strides);
  std::copy_n(output.strides.begin(), 3, a.output_strides);
  a.clip = recurrence.clip;
  a.first_phase = first_phase_of(recurrence);
  a.couples_gates = recurrence.couples_gates;
  a.is_aligned = rows_are_aligned(operation);
  return a;
}

/// The scratch holds three arrays of `state_bytes`.
RecurrenceArguments bind(RecurrenceArguments a, const Launch& launch, int64_t state_bytes) {
  const Addresses at = launch.addresses;
  auto* scratch = launch.scratch.pointer<std::byte>();
  a.projected = at.input(Recurrence::projected);
  a.lengths = at.input<int>(Recurrence::lengths);
  a.initial_hidden = at.input(Recurrence::initial_hidden);
  a.initial_cell = at.input(Recurrence::initial_cell);
  a.peepholes = at.input(Recurrence::peepholes);
  a.candidate_bias = at.input(Recurrence::candidate_bias);
  for (int64_t number = 0; number < a.direction_count; ++number) {
    a.directions[number].gate_weights = at.input(Recurrence::gate_weights(number));
    a.directions[number].candidate_weights = at.input(Recurrence::candidate_weights(number));
  }
  a.all_hidden = at.output(Recurrence::all_hidden);
  a.hidden[0] = at.output(Recurrence::final_hidden);
  a.hidden[1] = scratch;
  a.cell = at.output(Recurrence::final_cell);
  a.update_gates = scratch + state_bytes;
  a.reset_states = scratch + 2 * state_bytes;
  a.fault = Stream::of(launch).fault_channel(launch);
  return a;
}

}  // namespace

Step prepare(const Gpu& gpu, const Recurrence& recurrence, const Operation& operation) {
  const ElementType type = operation.output().type;
  const RecurrenceArguments fixed = arguments_of(recurrence, operation);
  const std::string source = module_source("cuda/recurrent/recurrence.cu", type);
  const auto load = [&](const char* name, RecurrenceTiling tiling, int64_t units) {
    const int64_t tasks = fixed.direction_count * ceil_div(fixed.batch, tiling.sequences) *
                          ceil_div(units, tiling.threads / tiling.lanes);
    return Kernel(gpu.device, source, name, Grid{looping_blocks(gpu, tasks), tiling.threads, 0});
  };
  const int64_t sequences = fixed.direction_count * fixed.batch;
  const Kernel start(gpu.device, source, "start", sequences * fixed.units);
  const Kernel whole = load("run_whole", whole_tiling, 1);
  const Kernel narrow = load("run_narrow", narrow_tiling, fixed.units);
  const Kernel wide = load("run_wide", wide_tiling, fixed.units);

  const int64_t weight_bytes = fixed.width * fixed.units * width_of(type);
  const bool is_wide =
      2 * fixed.batch >= wide_tiling.sequences && sequences * weight_bytes > heavy_step;
  const Kernel one_phase = is_wide ? wide : narrow;
  const int64_t state_bytes = round_up(sequences * fixed.units * width_of(type), buffer_alignment);
  const auto run = [=](const Launch& launch) {
    const RecurrenceArguments arguments = bind(fixed, launch, state_bytes);
    start.launch(launch, arguments);
    if (weight_bytes <= small_weights) {
      whole.launch(launch, arguments);
      return;
    }
    for (Index step = 0; step < arguments.steps; ++step) {
      one_phase.launch(launch, arguments, step, arguments.first_phase);
      if (arguments.first_phase == Phase::gru_gates) {
        one_phase.launch(launch, arguments, step, Phase::gru_candidate);
      }
    }
  };
  return {run, 3 * state_bytes};
}

}  // namespace tenon::cuda
