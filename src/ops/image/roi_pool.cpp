// RoiAlign and MaxRoiPool.

#include <cmath>

#include "ops/framework/builder.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"
#include "ops/image/image_views.h"

namespace tenon {
namespace {

void set_regions_shape(Inference& inference, int64_t numbers, const Integers& bins) {
  if (inference.rank(0) != 4 || inference.rank(1) != 2 ||
      known_to_differ(inference.shape(1)[1], numbers)) {
    reject("it needs an image of 4 axes and regions of [count, {}], and got {} and {}", numbers,
           inference.input(0).description(), inference.input(1).description());
  }
  if (bins.size() != 2 || bins[0] < 1 || bins[1] < 1) {
    reject("the pooled size is {}; it must be a positive height and width", to_string(bins));
  }
  if (!std::isfinite(inference.attributes.real("spatial_scale", 1))) {
    reject("spatial_scale must be finite");
  }
  inference.set_shape({inference.shape(1)[0], inference.shape(0)[1], bins[0], bins[1]});
}

ElementType regions_type(const Inference& inference) {
  require_one_type(inference.input(0).type, inference.input(1).type);
  return inference.input(0).type;
}

void pool_regions(Lowering& lowering, const RoiPool& pool, const View& corners,
                  const View& numbers) {
  Recorder& recorder = lowering.recorder;
  const AxisOrder order = channels_last_order(4);
  const View result = recorder.allocate(lowering.output_type(), lowering.output_shape(), order);
  recorder.emit(pool,
                {permute(recorder.dense(lowering.input(0), order), order), recorder.dense(corners),
                 recorder.dense(cast_view(recorder, numbers, ElementType::int64))},
                permute(result, order));
  lowering.results = {result};
}

RoiPool alignment_of(const Attributes& attributes) {
  constexpr int64_t max_ratio = 256;
  const int64_t ratio = attributes.integer("sampling_ratio", 0);
  if (ratio > max_ratio) {
    reject("sampling_ratio is {}; it may be at most {}", ratio, max_ratio);
  }
  const bool is_maximum = image::choice_of(attributes, "mode", {"avg", "max"}) == 1;
  return {is_maximum ? RoiPool::Kind::maximum : RoiPool::Kind::average,
          attributes.real("spatial_scale", 1),
          image::choice_of(attributes, "coordinate_transformation_mode",
                           {"half_pixel", "output_half_pixel"}) == 0,
          ratio};
}

void roi_align_shape(Inference& inference) {
  const Attributes& attributes = inference.attributes;
  alignment_of(attributes);
  set_regions_shape(
      inference, 4,
      {attributes.integer("output_height", 1), attributes.integer("output_width", 1)});
  if (!is_integer(inference.input(2).type)) {
    reject("its batch indices must be integers, and are {}", inference.input(2).description());
  }
  expect_shape(inference, 2, "batch indices", {inference.shape(1)[0]});
}

void lower_roi_align(Lowering& lowering) {
  pool_regions(lowering, alignment_of(lowering.attributes()), lowering.input(1), lowering.input(2));
}

/// Before opset 16 there was no shift by half a pixel.
void import_roi_align(Import& node) {
  if (node.opset < 16 && !node.attributes.has("coordinate_transformation_mode")) {
    node.attributes.set("coordinate_transformation_mode", std::string("output_half_pixel"));
  }
}

void max_roi_pool_shape(Inference& inference) {
  set_regions_shape(inference, 5, inference.attributes.required<Integers>("pooled_shape"));
}

void lower_max_roi_pool(Lowering& lowering) {
  const View regions = lowering.input(1);
  pool_regions(lowering,
               {RoiPool::Kind::maximum_of_pixels, lowering.attributes().real("spatial_scale", 1)},
               slice(regions, 1, 1, 4),
               lowering.recorder.reshape(slice(regions, 1, 0, 1), {regions.shape[0]}));
}

}  // namespace

constexpr auto roi_pool_table = std::to_array<Operator>({
    {.name = "RoiAlign",
     .min_inputs = 3,
     .max_inputs = 3,
     .attributes = "coordinate_transformation_mode mode output_height output_width sampling_ratio "
                   "spatial_scale",
     .accepts = Accepts::floats,
     .traits = {.exact_inputs = InputSet::from(1)},
     .import = import_roi_align,
     .type = regions_type,
     .shape = roi_align_shape,
     .lower = lower_roi_align},
    {.name = "MaxRoiPool",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "pooled_shape spatial_scale",
     .accepts = Accepts::floats,
     .traits = {.exact_inputs = InputSet::from(1)},
     .type = regions_type,
     .shape = max_roi_pool_shape,
     .lower = lower_max_roi_pool},
});
extern constexpr OperatorTable roi_pool_operators = roi_pool_table;

}  // namespace tenon
