#include "base/error.h"
#include "cuda/attention/attention_parameters.h"
#include "cuda/device/steps.h"
#include "cuda/elementwise/joined_program.h"
#include "cuda/jit/compiler.h"

namespace tenon::cuda {
namespace {

RopeArguments arguments_of(const Operation& operation) {
  const auto heads_of = [](const Layout& layout) {
    return Heads{nullptr, layout.strides[0], layout.strides[1], layout.strides[2]};
  };
  const Shape& shape = operation.output().shape;
  if (std::max(shape[1], shape[3]) >= far_away) {
    fail(ErrorCode::not_implemented, "on the GPU the heads and their size must be under {}",
         far_away);
  }
  const Layout& table = operation.inputs[Rope::cosines];
  RopeArguments a{};
  a.input = heads_of(operation.inputs[0]);
  a.output = heads_of(operation.output());
  std::ranges::copy(operation.inputs[Rope::positions].strides, a.position_strides);
  a.tasks = extents_of({shape[0], shape[2], ceil_div(shape[1], rotated_heads)});
  a.heads = static_cast<int>(shape[1]);
  a.head_size = static_cast<int>(shape[3]);
  a.pairs = static_cast<int>(table.shape[1]);
  a.table_rows = table.shape[0];
  a.interleaved = std::get<Rope>(operation.primitive).interleaved;
  return a;
}

/// `positions` is null, or works them out.
Step prepare_rope(const Gpu& gpu, const Operation& operation, const Operation* positions) {
  const RopeArguments fixed = arguments_of(operation);
  std::optional<ProgramCall> call;
  const Program* program = nullptr;
  if (positions != nullptr) {
    call.emplace(*positions);
    program = std::get<Elementwise>(positions->primitive).program.get();
  }
  const Kernel kernel(gpu.device, rope_source(operation.output().type, program), "rope",
                      fixed.tasks.count * warp_threads);
  const auto run = [fixed, call, kernel, positions, &operation](const Launch& launch) {
    Addresses at = launch.addresses;
    ProgramOperands before;
    if (call) {
      call->bind(at, before);
      at = addresses_after(*positions, operation, at);
    }
    RopeArguments arguments = fixed;
    arguments.input.data = at.inputs[0].pointer();
    arguments.output.data = at.output();
    arguments.cosines = at.input(Rope::cosines);
    arguments.sines = at.input(Rope::sines);
    arguments.positions = at.input<Index>(Rope::positions);
    arguments.fault = Stream::of(launch).fault_channel(launch);
    kernel.launch(launch, arguments, before);
  };
  return {.run = run, .operation_count = call ? 2U : 1U};
}

}  // namespace

std::string rope_source(ElementType type, const Program* positions) {
  return "#define ELEMENT " + kernel_type_name(type) + "\n" +
         (positions == nullptr ? "" : "#define BEFORE\n" + program_struct(*positions, "Before")) +
         "#include \"cuda/attention/rope.cu\"\n";
}

std::optional<Step> join_rope(const Gpu& gpu, std::span<const Link> chain) {
  const Operation& first = *chain[0].operation;
  const bool joins = chain.size() > 1 && can_join(chain[0]) && !chain[0].has_other_readers &&
                     std::holds_alternative<Rope>(chain[1].operation->primitive) &&
                     chain[1].input == Rope::positions;
  return joins ? std::optional(prepare_rope(gpu, *chain[1].operation, &first)) : std::nullopt;
}

Step prepare(const Gpu& gpu, const Rope& /*rope*/, const Operation& operation) {
  return prepare_rope(gpu, operation, nullptr);
}

}  // namespace tenon::cuda
