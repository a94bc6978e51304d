// DFT and STFT. A forward transform works in float64: a weak bin beside a strong one, whose
// logarithm or phase a model goes on to take, would be mostly rounding error in float32. On the
// host an inverse one, which gives a signal, works in the precision of that. For a device they
// become PlannedDFT and PlannedSTFT, or a TabulatedSTFT if its table is a constant.

#include "base/numeric/fft.h"
#include "base/threads/thread_pool.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"
#include "ops/image/image_views.h"
#include "ops/signal/planned_fourier.h"

namespace tenon {
namespace {

/// Where one transform's values lie in a tensor whose last axis holds their one or two parts.
struct Line {
  /// In values, not in parts.
  Run run;
  int64_t parts = 2;

  Run part(int64_t index) const {
    return {run.offset * parts + index, run.count, run.stride * parts};
  }
};

/// A batch of transforms of one length.
struct Transforms {
  int64_t count = 0;
  int64_t length = 0;
  bool inverse = false;
  bool onesided = false;
  /// Empty for none.
  CountedVector<double> window{};
  FunctionRef<Line(int64_t)> source;
  FunctionRef<Line(int64_t)> target;
};

/// One thread's memory.
template <typename Real>
struct Workspace {
  CountedVector<std::complex<Real>> values;
  CountedVector<std::complex<Real>> scratch;
  CountedVector<double> part;
};

/// The inverse transform is the conjugate of the transform of the conjugate, over the length.
template <typename Real>
void read_line(const Transforms& job, const Tensor& input, const Line& line,
               Workspace<Real>& space) {
  space.values.assign(job.length, {});
  space.part.resize(job.length);
  for (int64_t part = 0; part < line.parts; ++part) {
    load_elements(input.type(), input.data(), line.part(part), space.part.data());
    for (int64_t n = 0; n < line.run.count; ++n) {
      const auto value =
          static_cast<Real>(space.part[n] * (job.window.empty() ? 1 : job.window[n]));
      if (part == 0) {
        space.values[n].real(value);
      } else {
        space.values[n].imag(job.inverse ? -value : value);
      }
    }
  }
  for (int64_t n = 1; job.inverse && job.onesided && 2 * n < job.length; ++n) {
    space.values[job.length - n] = std::conj(space.values[n]);
  }
}

template <typename Real>
void write_line(const Transforms& job, Tensor& output, const Line& line, Workspace<Real>& space) {
  const double factor = job.inverse ? 1 / static_cast<double>(job.length) : 1;
  for (int64_t part = 0; part < line.parts; ++part) {
    const double signed_factor = part == 1 && job.inverse ? -factor : factor;
    for (int64_t k = 0; k < line.run.count; ++k) {
      space.part[k] = (part == 0 ? space.values[k].real() : space.values[k].imag()) * signed_factor;
    }
    store_elements(output.type(), output.data(), line.part(part), space.part.data());
  }
}

/// The first and middle bins of a real signal are real, and any error there would flip their phase
/// at random. A negative one has the phase pi, but PyTorch exports atan2 as a formula that gives
/// -pi unless the imaginary part is above 0, so it gets a `nudge` far below any rounding error.
template <typename Real>
void make_real(std::complex<Real>& bin, Real nudge) {
  bin.imag(bin.real() < 0 ? nudge : 0);
}

double least_normal(ElementType type) {
  return type == ElementType::float64 ? std::numeric_limits<double>::min()
                                      : std::numeric_limits<float>::min();
}

template <typename Real>
void run_in_precision(Computation& computation, const Transforms& job) {
  constexpr int64_t values_per_task = 4096;
  Tensor output(computation.output_type(), computation.output_shape());
  computation.results = {output};
  if (output.size() == 0) {
    return;
  }
  const Tensor& input = computation.tensor(0);
  const FourierTransform<Real> transform(job.length);
  const auto nudge = static_cast<Real>(job.inverse ? 0 : least_normal(output.type()));
  const int64_t batch = ceil_div(values_per_task, job.length);
  std::vector<Workspace<Real>> spaces(computation.threads);
  parallel_for(computation.threads, ceil_div(job.count, batch), [&](int64_t task, int slot) {
    Workspace<Real>& space = spaces[slot];
    for (int64_t index = task * batch; index < std::min((task + 1) * batch, job.count); ++index) {
      const Line source = job.source(index);
      read_line(job, input, source, space);
      transform.apply(space.values, space.scratch);
      if (source.parts == 1) {
        make_real(space.values[0], nudge);
        make_real(space.values[job.length % 2 == 0 ? job.length / 2 : 0], nudge);
      }
      write_line(job, output, job.target(index), space);
    }
  });
}

void run_transforms(Computation& computation, const Transforms& job) {
  if (job.inverse && computation.output_type() != ElementType::float64) {
    run_in_precision<float>(computation, job);
  } else {
    run_in_precision<double>(computation, job);
  }
}

void require_signal(const Inference& inference) {
  const Dims& shape = inference.shape(0);
  if (shape.size() < 2 || (known_to_differ(shape.back(), 1) && known_to_differ(shape.back(), 2))) {
    reject("its input must end with an axis of 1 (real) or 2 (complex), and is {}",
           inference.input(0).description());
  }
}

/// The one integer of an input, or an unknown if it depends on data.
Dim positive_scalar(const Inference& inference, size_t input, std::string_view role) {
  const Dims values = inference.sizes(input).value_or(Dims{Dim::unknown_size()});
  if (values.size() != 1 || (values[0].is_constant() && values[0].value() < 1) ||
      known_to_differ(product(inference.shape(input)), 1)) {
    reject("its {} is {}; it must be one positive number", role, to_string(values));
  }
  return values[0].is_nonnegative() ? values[0] : Dim::unknown_size();
}

constexpr size_t length_input = 1;
constexpr size_t axis_input = 2;

/// Before opset 20 the axis was an attribute, with another default.
void import_dft(Import& node) {
  if (node.opset < 20) {
    node.set_input(axis_input, node.builder.integers({node.attributes.integer("axis", 1)}));
  }
}

int64_t transformed_axis(const Integers& asked, int64_t rank) {
  if (asked.size() != 1 || resolve_axis(asked[0], rank) == rank - 1) {
    reject("its axis is {}; it must name one axis before the last", to_string(asked));
  }
  return resolve_axis(asked[0], rank);
}

void dft_shape(Inference& inference) {
  require_signal(inference);
  const bool inverse = inference.attributes.flag("inverse");
  const bool onesided = inference.attributes.flag("onesided");
  Dims shape = inference.shape(0);
  if (onesided && !inverse && shape.back() == 2) {
    reject("a one-sided transform needs a real input, and got {}",
           inference.input(0).description());
  }
  const auto asked = inference.has(axis_input) ? inference.integers(axis_input) : Integers{-2};
  if (asked) {
    Dim& size = shape[transformed_axis(*asked, inference.rank(0))];
    if (inference.has(length_input)) {
      size = positive_scalar(inference, length_input, "dft_length");
    } else if (inverse && onesided) {
      size = max(size * 2 - 2, 0);
    }
    if (size == 0) {
      reject("{} is too short to transform", inference.input(0).description());
    }
    size = onesided && !inverse ? floor_div(size, 2) + 1 : size;
  } else {
    std::ranges::generate(shape, Dim::unknown_size);
  }
  shape.back() = inverse && onesided ? 1 : 2;
  inference.set_shape(std::move(shape));
}

void compute_dft(Computation& computation) {
  const auto integers = [&](size_t input, int64_t fallback) {
    return computation.has(input) ? elements_of<int64_t>(computation.tensor(input))
                                  : Integers{fallback};
  };
  const bool inverse = computation.attributes().flag("inverse");
  const bool onesided = computation.attributes().flag("onesided");
  const Shape& input = computation.tensor(0).shape();
  const Shape output = computation.output_shape();
  const int64_t axis = transformed_axis(integers(axis_input, -2), std::ssize(input));
  const int64_t length = integers(length_input, inverse ? output[axis] : input[axis])[0];
  const int64_t read = std::min(input[axis], inverse && onesided ? length / 2 + 1 : length);
  const int64_t outer = element_count(std::span(input).first(axis));
  const int64_t inner = element_count({input.begin() + axis + 1, input.end() - 1});
  const auto line = [&](const Shape& shape, int64_t index, int64_t count) {
    return Line{{index / inner * shape[axis] * inner + index % inner, count, inner}, shape.back()};
  };
  run_transforms(computation,
                 {.count = outer * inner,
                  .length = length,
                  .inverse = inverse,
                  .onesided = onesided,
                  .source = [&](int64_t index) { return line(input, index, read); },
                  .target = [&](int64_t index) { return line(output, index, output[axis]); }});
}

constexpr size_t step_input = 1;
constexpr size_t window_input = 2;
constexpr size_t frame_input = 3;

ElementType stft_type(const Inference& inference) {
  if (inference.has(window_input)) {
    require_one_type(inference.input(0).type, inference.input(window_input).type);
  }
  return inference.input(0).type;
}

/// PyTorch writes a real signal without its last axis, and other runtimes take that.
void stft_shape(Inference& inference) {
  const Dims& signal = inference.shape(0);
  if (signal.size() != 2 && signal.size() != 3) {
    reject("its signal must be [batch, length, 1 or 2], and is {}",
           inference.input(0).description());
  }
  if (signal.size() == 3) {
    require_signal(inference);
  }
  Dim length = inference.has(window_input) ? product(inference.shape(window_input)) : signal[1];
  if (inference.has(frame_input)) {
    length = positive_scalar(inference, frame_input, "frame_length");
  }
  expect_shape(inference, window_input, "window", {length});
  const Dim step = positive_scalar(inference, step_input, "frame_step");
  const Dim slack = signal[1] - length;
  if (length == 0 || (slack.is_constant() && slack.value() < 0)) {
    reject("cannot cut frames of {} from {}", length.to_string(), inference.input(0).description());
  }
  const Dim frames = step.is_constant() ? max(floor_div(slack, step) + 1, 0) : Dim::unknown_size();
  const Dim bins = inference.attributes.flag("onesided", true) ? floor_div(length, 2) + 1 : length;
  inference.set_shape({signal[0], frames, bins, 2});
}

void compute_stft(Computation& computation) {
  const Shape& signal = computation.tensor(0).shape();
  const Shape output = computation.output_shape();
  const int64_t frames = output[1];
  const int64_t step = elements_of<int64_t>(computation.tensor(step_input))[0];
  int64_t length = signal[1];
  CountedVector<double> window;
  if (computation.has(window_input)) {
    window = counted_elements_of<double>(computation.tensor(window_input));
    length = std::ssize(window);
  } else if (computation.has(frame_input)) {
    length = elements_of<int64_t>(computation.tensor(frame_input))[0];
  }
  const auto frame = [&](int64_t index) {
    return Line{{index / frames * signal[1] + index % frames * step, length},
                signal.size() == 3 ? signal[2] : 1};
  };
  run_transforms(computation,
                 {.count = output[0] * frames,
                  .length = length,
                  .window = std::move(window),
                  .source = frame,
                  .target = [&](int64_t index) { return Line{{index * output[2], output[2]}}; }});
}

/// The first `count` bins of [lines..., length, 2], in the output's type. For a real signal it does
/// as make_real().
View finish_bins(const Lowering& lowering, const View& all, int64_t count, int64_t length,
                 bool is_real) {
  Recorder& recorder = lowering.recorder;
  const ElementType type = lowering.output_type();
  const View bins = slice(all, all.rank() - 2, 0, count);
  if (!is_real) {
    return cast_view(recorder, bins, type);
  }
  const View places = reinterpret(recorder.iota(2 * count), {count, 2});
  const View real = slice(bins, bins.rank() - 1, 0, 1);
  return recorder.map({bins, real, places}, [&](std::span<const Term> terms) {
    const auto is_at = [&](int64_t place) {
      return apply(Opcode::equal, terms[2], terms[2].constant(static_cast<double>(place)));
    };
    const Term zero = terms[0].constant(0);
    const Term set = select(terms[1] < zero, terms[0].constant(least_normal(type)), zero);
    const Term middle = select(is_at(length % 2 == 0 ? length + 1 : 1), set, terms[0]);
    return cast(select(is_at(1), set, middle), type);
  });
}

/// Of [lines..., length, parts]. A one-sided spectrum stands for its mirror image too, so most of
/// its bins count twice.
View invert(const Lowering& lowering, const View& spectrum, bool onesided) {
  Recorder& recorder = lowering.recorder;
  const auto length = static_cast<double>(spectrum.extent(-2));
  const View weighted = recorder.map(
      {spectrum, recorder.iota(spectrum.extent(-2), 0, 2)}, [&](std::span<const Term> terms) {
        const Term bin = cast(terms[0], ElementType::float64) * (1 / length);
        const Term place = cast(terms[1], ElementType::float64);
        const Term twice = bin * (onesided ? 2 : 1);
        return select(place < 1, bin, select(place < length / 2, twice, bin));
      });
  const View signal = plan_fourier_transform(lowering, weighted, true);
  return cast_view(recorder, slice(signal, signal.rank() - 1, 0, onesided ? 1 : 2),
                   lowering.output_type());
}

void lower_dft(Lowering& lowering) {
  const bool inverse = lowering.attributes().flag("inverse");
  const bool onesided = lowering.attributes().flag("onesided");
  const View input = lowering.input(0);
  const int64_t rank = input.rank();
  const int64_t axis = transformed_axis(
      lowering.facts.has(axis_input) ? lowering.integers(axis_input) : Integers{-2}, rank);
  const int64_t count = lowering.output_shape()[axis];
  const int64_t length = lowering.facts.has(length_input) ? lowering.integers(length_input)[0]
                         : inverse                        ? count
                                                          : input.shape[axis];
  const int64_t read = std::min(input.shape[axis], inverse && onesided ? length / 2 + 1 : length);
  AxisOrder order = row_major_order(rank);
  std::swap(order[axis], order[rank - 2]);
  View signal = permute(slice(input, axis, 0, read), order);
  if (read < length) {
    Shape padded = signal.shape;
    padded[rank - 2] = length;
    signal = image::embed(lowering.recorder, signal, padded, Shape(rank));
  }
  const View result = inverse
                          ? invert(lowering, signal, onesided)
                          : finish_bins(lowering, plan_fourier_transform(lowering, signal, false),
                                        count, length, input.extent(-1) == 1);
  lowering.results = {unpermute(result, order)};
}

/// [batch, frames, length, parts] in float64.
View frames_of(const Lowering& lowering, int64_t length) {
  const Shape shape = lowering.output_shape();
  const int64_t step = shape[1] > 1 ? lowering.integers(step_input)[0] : 0;
  View frames = lowering.input(0);
  const bool has_parts = frames.rank() == 3;
  frames.strides = {frames.strides[0], step * frames.strides[1], frames.strides[1],
                    has_parts ? frames.strides[2] : 1};
  frames.shape = {shape[0], shape[1], length, has_parts ? frames.shape[2] : 1};
  return cast_view(lowering.recorder, frames, ElementType::float64);
}

void lower_stft(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View window = lowering.input(window_input);
  int64_t length = window.is_present() ? window.size() : lowering.input(0).shape[1];
  if (lowering.facts.has(frame_input)) {
    length = lowering.integers(frame_input)[0];
  }
  View frames = frames_of(lowering, length);
  if (window.is_present()) {
    frames = recorder.map({frames, recorder.reshape(window, {length, 1})},
                          [](std::span<const Term> terms) {
                            return terms[0] * cast(terms[1], ElementType::float64);
                          });
  }
  lowering.results = {finish_bins(lowering, plan_fourier_transform(lowering, frames, false),
                                  lowering.output_shape()[2], length, frames.extent(-1) == 1)};
}

/// After the inputs of an STFT: float64 [frame length, 2 * bins], with the window in it.
constexpr size_t table_input = 4;

void lower_tabulated_stft(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const Shape shape = lowering.output_shape();
  const View table = lowering.input(table_input);
  const int64_t length = table.shape[0];
  const View frames =
      reinterpret(recorder.dense(frames_of(lowering, length)), {shape[0], shape[1], length});
  const View bins = recorder.reshape(lowering.call("MatMul", {frames, table}), shape);
  lowering.results = {finish_bins(lowering, bins, shape[2], length, true)};
}

}  // namespace

constexpr auto dft_table = std::to_array<Operator>({
    {.name = "DFT",
     .max_inputs = 3,
     .attributes = "axis inverse onesided",
     .accepts = Accepts::floats,
     .traits = {.growth = Growth::grows},
     .import = import_dft,
     .shape = dft_shape,
     .compute = compute_dft,
     .on_device =
         [](Import& node) {
           node.results = {node.builder.add("PlannedDFT", node.inputs, node.attributes)};
         }},
    {.name = "PlannedDFT",
     .shape_inputs = 1U << length_input | 1U << axis_input,
     .internal = true,
     .traits = {.growth = Growth::grows},
     .shape = dft_shape,
     .lower = lower_dft},
    {.name = "STFT",
     .min_inputs = 2,
     .max_inputs = 4,
     .attributes = "onesided",
     .accepts = Accepts::floats,
     .traits = {.growth = Growth::grows},
     .type = stft_type,
     .shape = stft_shape,
     .compute = compute_stft,
     .on_device =
         [](Import& node) {
           node.results = {node.builder.add("PlannedSTFT", node.inputs, node.attributes)};
         }},
    {.name = "PlannedSTFT",
     .shape_inputs = 1U << step_input | 1U << frame_input,
     .internal = true,
     .traits = {.growth = Growth::grows},
     .shape = stft_shape,
     .lower = lower_stft},
    {.name = "TabulatedSTFT",
     .shape_inputs = 1U << step_input | 1U << frame_input,
     .internal = true,
     .shape = stft_shape,
     .lower = lower_tabulated_stft},
});
extern constexpr OperatorTable dft_operators = dft_table;

}  // namespace tenon
