#include "cpu/device/widening.h"

#include "base/numeric/half.h"

namespace tenon::cpu {
namespace {

using std::uint16_t;

/// An operand's float32 copy. It covers all the memory from the operand's lowest element to its
/// highest, so that the strides stay as they are.
struct WideCopy {
  /// Where that memory starts, in elements from the operand's address. Not above 0.
  int64_t start = 0;
  int64_t count = 0;
  ScratchLayout::Piece piece{};
};

WideCopy reserve_copy(const Layout& layout, ScratchLayout& scratch) {
  WideCopy copy;
  // A packed weight has been float32 since it was loaded.
  if (!is_half(layout.type) || layout.size() == 0 || layout.packing != 0) {
    return copy;
  }
  copy.count = 1;
  for (int64_t axis = 0; axis < layout.rank(); ++axis) {
    const int64_t reach = (layout.shape[axis] - 1) * layout.strides[axis];
    copy.start += std::min<int64_t>(reach, 0);
    copy.count += std::abs(reach);
  }
  copy.piece = scratch.take(copy.count);
  return copy;
}

/// True for those that have a float32 kernel and one output.
bool can_widen(const Operation& operation) {
  const Primitive& primitive = operation.primitive;
  return std::holds_alternative<GroupedMatMul>(primitive) ||
         std::holds_alternative<MatMul>(primitive) ||
         std::holds_alternative<Convolution>(primitive) ||
         std::holds_alternative<FilterGradient>(primitive) ||
         std::holds_alternative<MaxPoolGradient>(primitive) ||
         std::holds_alternative<Pool>(primitive) || std::holds_alternative<Reduce>(primitive) ||
         std::holds_alternative<Normalize>(primitive) || std::holds_alternative<Softmax>(primitive);
}

constexpr size_t max_inputs = Epilogue::residual + 1;

struct WidenedStep {
  const Machine& machine;
  const Operation& operation;
  std::shared_ptr<Operation> wide_operation;
  Step wide_step{};
  std::vector<WideCopy> inputs{};
  WideCopy output{};
  ScratchLayout::Piece wide_scratch{};

  void operator()(const Launch& launch) const {
    std::array<Address, max_inputs> wide_inputs{};
    for (size_t index = 0; index < inputs.size(); ++index) {
      wide_inputs[index] = {widen_input(launch, index)};
    }
    float* floats = output.piece.in(launch);
    const Address wide_output{floats - output.start};
    wide_step.run({{wide_inputs.data(), &wide_output},
                   {wide_scratch.in(launch)},
                   launch.queue,
                   launch.origin});
    narrow_copy(launch, output, launch.addresses.output());
  }

  void narrow_copy(const Launch& launch, const WideCopy& copy, void* address) const {
    const float* floats = copy.piece.in(launch);
    uint16_t* halves = static_cast<uint16_t*>(address) + copy.start;
    machine.for_ranges(copy.count, 0.5, [&](int64_t begin, int64_t end, int) {
      machine.kernels.narrow_row(operation.output().type, floats + begin, halves + begin,
                                 end - begin);
    });
  }

  void* widen_input(const Launch& launch, size_t index) const {
    const WideCopy& copy = inputs[index];
    if (copy.count == 0) {
      return launch.addresses.inputs[index].pointer();
    }
    const uint16_t* halves = launch.addresses.input<uint16_t>(index) + copy.start;
    float* floats = copy.piece.in(launch);
    machine.for_ranges(copy.count, 0.5, [&](int64_t begin, int64_t end, int) {
      machine.kernels.widen_row(operation.inputs[index].type, halves + begin, floats + begin,
                                end - begin);
    });
    return floats - copy.start;
  }
};

}  // namespace

void widen(ElementType type, const uint16_t* halves, float* floats, int64_t count) {
  if (type == ElementType::float16) {
    std::transform(halves, halves + count, floats, [](uint16_t x) { return from_float16(x); });
  } else {
    std::transform(halves, halves + count, floats, [](uint16_t x) { return from_bfloat16(x); });
  }
}

void narrow(ElementType type, const float* floats, uint16_t* halves, int64_t count) {
  if (type == ElementType::float16) {
    std::transform(floats, floats + count, halves, [](float x) { return to_float16(x); });
  } else {
    std::transform(floats, floats + count, halves, [](float x) { return to_bfloat16(x); });
  }
}

std::optional<Step> prepare_widened(const Machine& machine, Device& device,
                                    const Operation& operation) {
  if (!is_half(operation.output().type) || !can_widen(operation)) {
    return std::nullopt;
  }
  ScratchLayout scratch;
  WidenedStep step{machine, operation, std::make_shared<Operation>(operation)};
  step.output = reserve_copy(operation.output(), scratch);
  if (step.output.count != operation.output().size()) {
    // What lies in the gaps of the output is not this step's to write.
    return std::nullopt;
  }
  step.wide_operation->outputs[0].type = ElementType::float32;
  for (Layout& input : step.wide_operation->inputs) {
    step.inputs.push_back(reserve_copy(input, scratch));
    input.type = is_half(input.type) ? ElementType::float32 : input.type;
  }
  step.wide_step = device.prepare(*step.wide_operation);
  step.wide_scratch = scratch.take(ceil_div(step.wide_step.scratch_bytes, sizeof(float)));
  return Step{std::move(step), scratch.bytes()};
}

}  // namespace tenon::cpu
