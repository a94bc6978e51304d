#include "ops/autodiff/backward.h"
#include "ops/framework/expectations.h"
#include "ops/image/image_views.h"

namespace tenon {
namespace {

void center_crop_pad_shape(Inference& inference) {
  const int64_t rank = inference.rank(0);
  const Integers axes = inference.attributes.integers("axes", row_major_order(rank));
  mark_axes(axes, rank);
  expect_shape(inference, 1, "shape", {std::ssize(axes)});
  const std::optional<Dims> sizes = inference.sizes(1);
  Dims shape = inference.shape(0);
  for (size_t index = 0; index < axes.size(); ++index) {
    const Dim size = sizes ? (*sizes)[index] : Dim::unknown_size();
    if (size.is_constant() && size.value() < 0) {
      reject("cannot crop or pad to a size of {}", size.value());
    }
    shape[resolve_axis(axes[index], rank)] = size.is_nonnegative() ? size : Dim::unknown_size();
  }
  inference.set_shape(std::move(shape));
}

void lower_center_crop_pad(Lowering& lowering) {
  const Shape shape = lowering.output_shape();
  View view = lowering.input(0);
  Shape corner(view.rank());
  for (int64_t axis = 0; axis < view.rank(); ++axis) {
    const int64_t excess = view.shape[axis] - shape[axis];
    if (excess > 0) {
      view = slice(view, axis, excess / 2, shape[axis]);
    } else {
      corner[axis] = -excess / 2;
    }
  }
  lowering.results = {view.shape == shape ? view
                                          : image::embed(lowering.recorder, view, shape, corner)};
}

}  // namespace

constexpr auto center_crop_pad_table = std::to_array<Operator>({
    {.name = "CenterCropPad",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "axes",
     .shape_inputs = 0b10,
     .traits = {.role = Role::movement},
     .shape = center_crop_pad_shape,
     .lower = lower_center_crop_pad,
     .gradient = gradient_of_movement},
});
extern constexpr OperatorTable center_crop_pad_operators = center_crop_pad_table;

}  // namespace tenon
