// ArgMax, ArgMin and Hardmax. As in NumPy, each picks a NaN.

#include "ops/autodiff/backward.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

using enum ElementType;

void arg_shape(Inference& inference) {
  const int64_t axis = axis_of(inference, 0);
  Dims shape = inference.shape(0);
  shape[axis] = 1;
  if (!inference.attributes.flag("keepdims", true)) {
    shape.erase(shape.begin() + axis);
  }
  inference.set_shape(std::move(shape));
}

/// An int64 that rises as the element does, within the range of an int32. NaN takes `nan_key`.
Term ordered_key(Term stored, ElementType type, double nan_key) {
  const Term bits = cast(stored, ElementType::int32);
  if (!is_float(type)) {
    return type == ElementType::uint32 ? cast(stored, int64) + -0x1p31 : cast(bits, int64);
  }
  const bool is_wide = type == ElementType::float32;
  const double infinity = is_wide ? 0x7f800000 : type == ElementType::float16 ? 0x7c00 : 0x7f80;
  const Term size = apply(Opcode::bit_and, bits, bits.constant(is_wide ? INT32_MAX : INT16_MAX));
  const Term key = select(bits < 0, apply(Opcode::negate, size), size);
  return cast(select(size.constant(infinity) < size, size.constant(nan_key), key), int64);
}

/// One reduction in any layout, of keys that have the element in their high half and its place in
/// their low one.
View by_packed_keys(const Lowering& lowering, View input, int64_t axis, const Sort& sort) {
  Recorder& recorder = lowering.recorder;
  const ElementType type = input.type;
  if (is_float(type)) {
    input.type = is_half(type) ? ElementType::int16 : ElementType::int32;
  }
  const bool counts_down = sort.descending != sort.later_first;
  const auto place = [&](Term low) {
    return counts_down ? apply(Opcode::bit_xor, low, low.constant(UINT32_MAX)) : low;
  };
  const View keys = recorder.map({input}, [&](std::span<const Term> terms) {
    const Term key = ordered_key(terms[0], type, sort.descending ? INT32_MAX : INT32_MIN);
    return key * 0x1p32 + place(load_position(*key.program));
  });
  const View best =
      lowering.call(sort.descending ? "ReduceMax" : "ReduceMin", {keys, Integers{axis}});
  return recorder.map({best}, [&](std::span<const Term> terms) {
    const Term low = place(apply(Opcode::bit_and, terms[0], terms[0].constant(UINT32_MAX)));
    const auto narrow = [&](int64_t number) {
      return cast(low.constant(static_cast<double>(number)), ElementType::uint32);
    };
    const Term line =
        cast(low, ElementType::uint32) / narrow(std::max<int64_t>(keys.strides[axis], 1));
    return cast(apply(Opcode::remainder, line, narrow(input.shape[axis])), int64);
  });
}

template <bool Largest>
void lower_arg(Lowering& lowering) {
  const View input = lowering.input(0);
  const int64_t axis = axis_of(lowering.facts, 0);
  if (input.shape[axis] == 0) {
    reject("axis {} of {} has no element to pick", axis, lowering.facts.input(0).description());
  }
  const Sort sort{.descending = Largest,
                  .nan_first = true,
                  .later_first = lowering.attributes().flag("select_last_index")};
  const bool packs = lowering.recorder.capabilities().fuses_regions && width_of(input.type) <= 4 &&
                     !is_narrow(input.type) && input.size() <= UINT32_MAX;
  const int64_t least_columns = lowering.recorder.capabilities().takes_columns ? 16 : INT64_MAX;
  const View indices =
      packs ? by_packed_keys(lowering, input, axis, sort)
            : emit_along_axis(lowering.recorder, sort, input, axis, int64, 1, least_columns);
  lowering.results = {lowering.recorder.reshape(indices, lowering.output_shape())};
}

/// Before opset 13 it took all the axes from `axis` on as one.
void import_hardmax(Import& node) {
  if (node.opset >= 13) {
    return;
  }
  Builder& builder = node.builder;
  Value* input = node.inputs[0];
  Value* rows = builder.add("Flatten", {input}, {{"axis", node.attributes.integer("axis", 1)}});
  Value* marks = builder.add("Hardmax", {rows});
  node.results = {
      builder.add("Reshape", {marks, builder.add("Shape", {input})}, {{"allowzero", int64_t{1}}})};
}

void hardmax_shape(Inference& inference) {
  axis_of(inference, -1);
  same_shape(inference);
}

void lower_hardmax(Lowering& lowering) {
  const View input = lowering.input(0);
  const int64_t axis = axis_of(lowering.facts, -1);
  const View best = lowering.call("ArgMax", {input}, {{"axis", axis}});
  const View positions = lowering.recorder.iota(input.shape[axis], axis, input.rank());
  lowering.results = {lowering.recorder.map({best, positions}, [&](std::span<const Term> terms) {
    return cast(apply(Opcode::equal, terms[0], terms[1]), input.type);
  })};
}

template <bool Largest>
constexpr Operator arg_operator(std::string_view name) {
  return {.name = name,
          .attributes = "axis keepdims select_last_index",
          .accepts = Accepts::numbers,
          .type = [](const Inference& /*inference*/) { return int64; },
          .shape = arg_shape,
          .lower = lower_arg<Largest>};
}

}  // namespace

constexpr auto arg_max_table = std::to_array<Operator>({
    arg_operator<true>("ArgMax"),
    arg_operator<false>("ArgMin"),
    {.name = "Hardmax",
     .attributes = "axis",
     .accepts = Accepts::floats,
     .traits = {.exact_inputs = InputSet::from(0)},
     .import = import_hardmax,
     .shape = hardmax_shape,
     .lower = lower_hardmax,
     .gradient = no_gradient},
});
extern constexpr OperatorTable arg_max_operators = arg_max_table;

}  // namespace tenon
