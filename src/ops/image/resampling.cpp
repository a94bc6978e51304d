#include "ops/image/resampling.h"
#include "ops/framework/view_types.h"

namespace tenon::image {
namespace {

/// Taps are gathered and added this many at a time, which bounds the memory in use.
constexpr int64_t taps_per_step = 4;
/// More taps than this are gathered at once and reduced, so that the plan stays short.
constexpr int64_t max_stepped_taps = 32;

Term weigh(Term value, Term weight, bool may_be_zero = true) {
  if (!may_be_zero) {
    return value * weight;
  }
  const Term zero = weight.constant(0);
  return select(apply(Opcode::equal, weight, zero), zero, value * weight);
}

View row_of(Recorder& recorder, const View& table, int64_t row) {
  return recorder.reshape(slice(table, 0, row, 1), {table.shape[1]});
}

View interpolate_at_once(const Lowering& lowering, const View& data, int64_t axis,
                         const View& indices, const View& weights) {
  Recorder& recorder = lowering.recorder;
  const View taken = take(recorder, data, axis, recorder.reshape(indices, {indices.size()}));
  const View factors = along_axis(recorder.reshape(weights, {weights.size()}), axis, data.rank());
  const View products =
      recorder.map({taken, factors}, [](std::span<const Term> x) { return weigh(x[0], x[1]); });
  Shape by_tap = data.shape;
  by_tap[axis] = indices.shape[1];
  by_tap.insert(by_tap.begin() + axis, indices.shape[0]);
  return lowering.call("ReduceSum", {recorder.reshape(products, by_tap), Integers{axis}},
                       {{"keepdims", int64_t{0}}});
}

View sample_floats(Recorder& recorder, const Sample& how, const View& image, const View& points) {
  const bool is_wide = image.type == ElementType::float64 || points.type == ElementType::float64;
  const ElementType type = is_wide ? ElementType::float64 : ElementType::float32;
  // A pixel of many channels is read and written whole. A few channels each stay where they are.
  constexpr int64_t few_channels = 8;
  const bool has_few = image.extent(-1) < few_channels;
  const View source = cast_view(recorder, image, type);
  View result = recorder.allocate(type, {points.shape[0], points.shape[1], image.extent(-1)},
                                  has_few ? AxisOrder{0, 2, 1} : AxisOrder{0, 1, 2});
  recorder.emit(how, {has_few ? source : recorder.dense(source), cast_view(recorder, points, type)},
                result);
  return result;
}

/// Samples the pixels' numbers, from 1 on, and then fetches those pixels.
View take_nearest(const Lowering& lowering, const Sample& how, const View& image,
                  const View& points) {
  Recorder& recorder = lowering.recorder;
  Shape plane = image.shape;
  plane.back() = 1;
  const int64_t pixels = element_count(plane);
  const bool is_small = pixels < int64_t{1} << std::numeric_limits<float>::digits;
  const View numbers = recorder.map({recorder.iota(pixels)}, [&](std::span<const Term> x) {
    return cast(x[0] + 1, is_small ? ElementType::float32 : ElementType::float64);
  });
  const View found =
      recorder.reshape(sample_floats(recorder, how, reinterpret(numbers, plane), points),
                       {points.shape[0] * points.shape[1]});
  // A point outside has 0, and so takes the last pixel, which is then replaced.
  const View indices = recorder.map(
      {found}, [](std::span<const Term> x) { return cast(x[0], ElementType::int64) + -1; });
  View result = take(recorder, recorder.reshape(image, {pixels, image.extent(-1)}), 0, indices);
  if (how.outside == Sample::Outside::zeros) {
    const View is_inside = along_axis(cast_view(recorder, found, ElementType::boolean), 0, 2);
    result = lowering.call("Where", {is_inside, result, scalar(recorder, image.type, 0)});
  }
  return recorder.reshape(result, {points.shape[0], points.shape[1], image.extent(-1)});
}

}  // namespace

View along_axis(const View& vector, int64_t axis, int64_t rank) {
  View view = vector;
  view.shape.assign(rank, 1);
  view.strides.assign(rank, 0);
  view.shape[axis] = vector.shape[0];
  view.strides[axis] = vector.strides[0];
  return view;
}

View take(Recorder& recorder, const View& data, int64_t axis, const View& indices) {
  const AxisOrder order = memory_order(data);
  View source = data;
  source.shape[axis] = indices.shape[0];
  source.strides[axis] = 0;
  const View result = recorder.allocate(data.type, source.shape, order);
  View places = permute(broadcast_to(along_axis(indices, axis, data.rank()), source.shape), order);
  View output = permute(result, order);
  source = permute(source, order);
  merge_axes({&output, &source, &places});
  recorder.emit(Gather{{{data.shape[axis], data.strides[axis]}}}, {source, places}, output);
  return result;
}

View interpolate(const Lowering& lowering, const View& data, int64_t axis, const View& indices,
                 const View& weights, bool has_zeros) {
  Recorder& recorder = lowering.recorder;
  const int64_t taps = indices.shape[0];
  if (taps > max_stepped_taps) {
    return interpolate_at_once(lowering, data, axis, indices, weights);
  }
  View sum;
  for (int64_t first = 0; first < taps; first += taps_per_step) {
    std::vector<View> inputs;
    for (int64_t tap = first; tap < std::min(first + taps_per_step, taps); ++tap) {
      inputs.push_back(take(recorder, data, axis, row_of(recorder, indices, tap)));
      inputs.push_back(along_axis(row_of(recorder, weights, tap), axis, data.rank()));
    }
    if (sum.is_present()) {
      inputs.push_back(sum);
    }
    sum = recorder.map(inputs, [&](std::span<const Term> x) {
      Term total = weigh(x[0], x[1], has_zeros);
      for (size_t next = 2; next < x.size(); next += 2) {
        total = total + (next + 1 < x.size() ? weigh(x[next], x[next + 1], has_zeros) : x[next]);
      }
      return total;
    });
  }
  return sum;
}

View sample(const Lowering& lowering, const Sample& how, const View& image, const View& points) {
  Recorder& recorder = lowering.recorder;
  if (image.size() == 0) {
    return uniform_view(recorder, image.type, {points.shape[0], points.shape[1], image.extent(-1)},
                        0);
  }
  if (how.interpolation != Interpolation::nearest) {
    return sample_floats(recorder, how, image, points);
  }
  return is_float(image.type)
             ? cast_view(recorder, sample_floats(recorder, how, image, points), image.type)
             : take_nearest(lowering, how, image, points);
}

}  // namespace tenon::image
