// CropAndResize, as TensorFlow has it but with the channels first. The corners of a box, which are
// shares of the image, land on the corners of its crop.

#include "ops/framework/attribute_lists.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"

namespace tenon {
namespace {

enum Input : std::uint8_t { images, boxes, image_numbers, crop_size };

void crop_shape(Inference& inference) {
  expect_rank(inference, images, "the images", 4);
  expect_shape(inference, boxes, "the boxes", {any_size(), 4});
  expect_shape(inference, image_numbers, "batch_indices", {inference.shape(boxes)[0]});
  expect_shape(inference, crop_size, "crop_size", {2});
  const Dims size = inference.sizes(crop_size).value_or(Dims{any_size(), any_size()});
  if (const std::optional<Integers> known = as_constants(size);
      known && std::ranges::min(*known) < 1) {
    reject("crop_size is {}, and must be positive", to_string(*known));
  }
  inference.set_shape({inference.shape(boxes)[0], inference.shape(images)[1], size[0], size[1]});
}

/// Where in the image each row or column of each crop lies, as [boxes, rows or 1, columns or 1, 1].
View positions(const Lowering& lowering, int64_t axis) {
  Recorder& recorder = lowering.recorder;
  const View corners =
      cast_view(recorder, lowering.input(boxes), working_type(lowering.output_type()));
  const auto side = [&](int64_t column) {
    return recorder.reshape(slice(corners, 1, column, 1), {corners.shape[0], 1, 1, 1});
  };
  const int64_t count = lowering.output_shape()[axis + 2];
  const auto last = static_cast<double>(lowering.facts.shape(images)[axis + 2].value() - 1);
  return recorder.map({side(axis), side(axis + 2), recorder.iota(count, axis + 1, 4)},
                      [&](std::span<const Term> terms) {
                        if (count == 1) {
                          return (terms[0] + terms[1]) * 0.5 * last;
                        }
                        const auto steps = static_cast<double>(count - 1);
                        const Term step = (terms[1] - terms[0]) * last / terms[0].constant(steps);
                        // Rounding must not take the last one out of the image.
                        return select(terms[2] < steps,
                                      terms[0] * last + cast(terms[2], step.type()) * step,
                                      terms[1] * last);
                      });
}

void lower_crop(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const bool is_nearest =
      choice_attribute<bool>(lowering.attributes(), "mode", {"bilinear", "nearest"});
  const View image = permute(lowering.input(images), {0, 2, 3, 1});
  const View y = positions(lowering, 0);
  const View x = positions(lowering, 1);
  const View numbers =
      recorder.reshape(cast_view(recorder, lowering.input(image_numbers), ElementType::int64),
                       {y.shape[0], 1, 1, 1});
  const auto index_of = [&](const View& position, int64_t axis, Opcode rounding) {
    const View index = recorder.map({position}, [&](std::span<const Term> terms) {
      const Term whole =
          cast(apply(rounding, is_nearest ? terms[0] + 0.5 : terms[0]), ElementType::int64);
      return clamp(whole, whole.constant(0),
                   whole.constant(static_cast<double>(image.shape[axis] - 1)));
    });
    return broadcast_to(index, {y.shape[0], y.shape[1], x.shape[2], 1});
  };
  const auto corner = [&](Opcode vertical, Opcode horizontal) {
    const View rows = index_of(y, 1, vertical);
    const View places = lowering.call(
        "Concat", {broadcast_to(numbers, rows.shape), rows, index_of(x, 2, horizontal)},
        {{"axis", int64_t{3}}});
    return lowering.call("GatherND", {image, places});
  };
  std::vector<View> inputs = {y, x, corner(Opcode::floor, Opcode::floor)};
  if (!is_nearest) {
    inputs.insert(inputs.end(),
                  {corner(Opcode::floor, Opcode::ceil), corner(Opcode::ceil, Opcode::floor),
                   corner(Opcode::ceil, Opcode::ceil)});
  }
  const View crops = recorder.map(inputs, [&](std::span<const Term> terms) {
    const auto mix = [&](Term from, Term to, Term position) {
      return to_working_type(from) + (to_working_type(to) - to_working_type(from)) *
                                         (position - apply(Opcode::floor, position));
    };
    Term value = is_nearest ? to_working_type(terms[2])
                            : mix(mix(terms[2], terms[3], terms[1]),
                                  mix(terms[4], terms[5], terms[1]), terms[0]);
    const Term outside = value.constant(lowering.attributes().real("extrapolation_value", 0));
    for (const int axis : {0, 1}) {
      const Term last = value.constant(static_cast<double>(image.shape[axis + 1] - 1));
      value = select(terms[axis] < 0, outside, select(last < terms[axis], outside, value));
    }
    return cast(value, image.type);
  });
  lowering.results = {permute(crops, {0, 3, 1, 2})};
}

}  // namespace

constexpr auto crop_and_resize_table = std::to_array<Operator>({
    {.name = "com.microsoft.CropAndResize",
     .min_inputs = 4,
     .max_inputs = 4,
     .attributes = "extrapolation_value mode",
     .accepts = Accepts::floats,
     .shape_inputs = 1U << crop_size,
     .shape = crop_shape,
     .lower = lower_crop},
});
extern constexpr OperatorTable crop_and_resize_operators = crop_and_resize_table;

}  // namespace tenon
