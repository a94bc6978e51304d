#include "ops/core/resampling.h"
#include "ops/core/view_types.h"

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

View blend_at_once(const Lowering& lowering, const View& data, int64_t axis, const View& indices,
                   const View& weights) {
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

/// The pixels that one axis contributes to each point. Both are floats, [taps, points].
struct Taps {
  View indices;
  View weights;
};

Term tap_weight(Interpolation interpolation, Term distance) {
  if (interpolation == Interpolation::nearest) {
    return distance.constant(1);
  }
  if (interpolation == Interpolation::linear) {
    return distance.constant(1) - distance;
  }
  // Keys' cubic, with a = -0.75.
  const Term near = (distance * 1.25 + -2.25) * distance * distance + 1;
  const Term far = ((distance * -0.75 + 3.75) * distance + -6) * distance + 3;
  return select(distance < 1, near, far);
}

/// A whole number of any size, as an index of an axis of `size`. NaN stays NaN.
Term fold_inside(Term index, int64_t size, Outside outside) {
  const auto last = static_cast<double>(size - 1);
  if (outside >= Outside::mirror_at_edge && size > 1) {
    const bool at_edge = outside == Outside::mirror_at_edge;
    const Term period = index.constant(at_edge ? 2 * last + 2 : 2 * last);
    const Term phase = index - apply(Opcode::floor, index / period) * period;
    index = apply(Opcode::minimum, phase, period - phase + (at_edge ? -1 : 0));
  }
  const Term first = index.constant(0);
  return clamp(index, first, index.constant(last));
}

Taps taps_along(Recorder& recorder, const View& coordinates, int64_t size,
                Interpolation interpolation, Outside outside) {
  const std::array<std::vector<double>, 3> all_offsets = {{{0}, {0, 1}, {-1, 0, 1, 2}}};
  const std::vector<double>& offsets = all_offsets[static_cast<size_t>(interpolation)];
  const View steps =
      recorder.constant(make_tensor(coordinates.type, {std::ssize(offsets), 1}, offsets));
  const auto end = static_cast<double>(size);
  // Far outside nothing changes any more, and an infinite coordinate would give no weights.
  const auto tamed = [&](Term x) {
    const Term low = x.constant(-3);
    return outside >= Outside::mirror_at_edge ? x : clamp(x, low, x.constant(end + 2));
  };
  const Opcode rounding = interpolation == Interpolation::nearest ? Opcode::round : Opcode::floor;
  const auto index = [&](std::span<const Term> x) {
    return fold_inside(apply(rounding, tamed(x[0])) + x[1], size, outside);
  };
  const auto weight = [&](std::span<const Term> x) {
    const Term point = tamed(x[0]);
    const Term whole = apply(rounding, point);
    const Term pixel = whole + x[1];
    const Term value = tap_weight(interpolation, apply(Opcode::abs, point - whole - x[1]));
    const Term zero = value.constant(0);
    return outside == Outside::zeros ? select(pixel < 0, zero, select(pixel < end, value, zero))
                                     : value;
  };
  return {recorder.map({coordinates, steps}, index), recorder.map({coordinates, steps}, weight)};
}

/// Every pairing of a tap so far with one of the next axis, which has `size` pixels.
Taps cross(Recorder& recorder, const Taps& outer, const Taps& inner, int64_t size) {
  const int64_t points = inner.indices.shape[1];
  const auto pair = [&](const View& left, const View& right,
                        FunctionRef<Term(std::span<const Term>)> formula) {
    const View pairs =
        recorder.map({recorder.reshape(left, {left.shape[0], 1, points}), right}, formula);
    return recorder.reshape(pairs, {left.shape[0] * right.shape[0], points});
  };
  const auto index = [&](std::span<const Term> x) {
    return x[0] * static_cast<double>(size) + x[1];
  };
  return {pair(outer.indices, inner.indices, index),
          pair(outer.weights, inner.weights, [](std::span<const Term> x) { return x[0] * x[1]; })};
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

View blend(const Lowering& lowering, const View& data, int64_t axis, const View& indices,
           const View& weights, bool has_zeros) {
  Recorder& recorder = lowering.recorder;
  const int64_t taps = indices.shape[0];
  if (taps > max_stepped_taps) {
    return blend_at_once(lowering, data, axis, indices, weights);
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

View sample(const Lowering& lowering, const View& image, const std::vector<View>& coordinates,
            Interpolation interpolation, Outside outside) {
  Recorder& recorder = lowering.recorder;
  const Shape& points = coordinates[0].shape;
  const Shape shape = {points[0], points[1], image.extent(-1)};
  if (image.size() == 0) {
    return broadcast_to(scalar(recorder, image.type, 0), shape);
  }
  // Indices are worked out as floats, for which the element-wise kernels are quick.
  const int64_t pixels = image.size() / shape[2];
  const bool is_small = pixels <= int64_t{1} << std::numeric_limits<float>::digits;
  const bool is_wide = !is_small || image.type == ElementType::float64;
  const ElementType type = is_wide ? ElementType::float64 : summing_type(coordinates[0].type);
  const Shape row = {1, element_count(points)};
  const View batch = cast_view(recorder, recorder.iota(points[0], 0, 2), type);
  Taps taps{recorder.reshape(broadcast_to(batch, points), row),
            broadcast_to(scalar(recorder, type, 1), row)};
  for (size_t axis = 0; axis < coordinates.size(); ++axis) {
    const View along = recorder.reshape(cast_view(recorder, coordinates[axis], type), row);
    const int64_t size = image.shape[axis + 1];
    taps = cross(recorder, taps, taps_along(recorder, along, size, interpolation, outside), size);
  }

  // Pixels of a few channels are too short to move whole, so then each channel is a row.
  constexpr int64_t few_channels = 8;
  const AxisOrder order = shape[2] < few_channels ? AxisOrder{1, 0} : AxisOrder{0, 1};
  const View table = recorder.dense(recorder.reshape(image, {pixels, shape[2]}), order);
  const View indices = cast_view(recorder, taps.indices, ElementType::int64);
  if (interpolation != Interpolation::nearest) {
    const View weights = cast_view(recorder, taps.weights, image.type);
    return recorder.reshape(blend(lowering, table, 0, indices, weights), shape);
  }
  View result = take(recorder, table, 0, row_of(recorder, indices, 0));
  if (outside == Outside::zeros) {
    const View inside = cast_view(recorder, transpose_matrices(taps.weights), ElementType::boolean);
    result = lowering.call("Where", {inside, result, scalar(recorder, image.type, 0)});
  }
  return recorder.reshape(result, shape);
}

}  // namespace tenon::image
