#include "cpu/conv/clipped.h"

#include "cpu/conv/window_rows.h"
#include "cpu/gemm/gemm.h"
#include "primitives/window.h"

namespace tenon::cpu {
namespace {

constexpr int64_t least_channels = 16;
constexpr size_t most_axes = 3;
constexpr int64_t most_taps = 125;
/// A GEMM of fewer rows takes as long, to read its weights.
constexpr int64_t least_rows = 12;
constexpr double most_share = 0.75;

/// Along one axis: some outputs, and the taps that they use.
struct Side {
  int64_t first = 0;
  int64_t count = 0;
  int64_t first_tap = 0;
  int64_t end_tap = 0;
};

using Box = std::vector<Side>;

/// One for each run of outputs that use the same taps. None if an output uses no tap.
std::vector<Side> sides_of(const WindowAxis& along, int64_t inputs, int64_t outputs) {
  std::vector<Side> sides;
  for (int64_t output = 0; output < outputs; ++output) {
    const int64_t start = output * along.stride - along.pad_begin;
    const auto taps_before = [&](int64_t place) {
      return std::min(ceil_div(std::max<int64_t>(place - start, 0), along.dilation), along.size);
    };
    const Side side{output, 1, taps_before(0), taps_before(inputs)};
    if (side.first_tap >= side.end_tap) {
      return {};
    }
    if (!sides.empty() && sides.back().first_tap == side.first_tap &&
        sides.back().end_tap == side.end_tap) {
      ++sides.back().count;
    } else {
      sides.push_back(side);
    }
  }
  return sides;
}

/// An axis is cut where its bit is set. Otherwise it only drops the taps that no output uses.
std::vector<Box> boxes_of(const std::vector<std::vector<Side>>& axes, unsigned cuts) {
  std::vector<Box> boxes(1);
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const Side& last = axes[axis].back();
    const std::vector<Side> whole = {
        {0, last.first + last.count, last.first_tap, axes[axis][0].end_tap}};
    std::vector<Box> longer;
    for (const Box& box : boxes) {
      for (const Side& side : (cuts >> axis & 1) != 0 ? axes[axis] : whole) {
        longer.emplace_back(box).push_back(side);
      }
    }
    boxes = std::move(longer);
  }
  return boxes;
}

double cost_of(const std::vector<Box>& boxes) {
  double cost = 0;
  for (const Box& box : boxes) {
    int64_t pixels = 1;
    int64_t taps = 1;
    for (const Side& side : box) {
      pixels *= side.count;
      taps *= side.end_tap - side.first_tap;
    }
    cost += static_cast<double>(taps) * static_cast<double>(std::max(pixels, least_rows));
  }
  return cost;
}

/// None unless they pay.
std::vector<Box> best_boxes(const Convolution& convolution, const Operation& operation) {
  const Window& window = convolution.window;
  const Layout& image = operation.inputs[0];
  const Layout& output = operation.output();
  bool has_much_padding = false;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    has_much_padding |= window[axis].pad_begin + window[axis].pad_end > image.shape[axis + 1] / 2;
  }
  if (!has_much_padding || window.size() > most_axes || tap_count(window) > most_taps ||
      operation.inputs[1].packing != panels || output.type != ElementType::float32 ||
      image.extent(-1) / convolution.groups < least_channels) {
    return {};
  }
  std::vector<std::vector<Side>> axes;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    // The search along an axis takes a step for each output.
    if (output.shape[axis + 1] > InterruptionPoll::interval) {
      return {};
    }
    if (axes.emplace_back(sides_of(window[axis], image.shape[axis + 1], output.shape[axis + 1]))
            .empty()) {
      return {};
    }
  }
  const int64_t pixels = output.size() / output.shape[0] / output.extent(-1);
  double least = most_share * static_cast<double>(tap_count(window)) *
                 static_cast<double>(std::max(pixels, least_rows));
  std::vector<Box> best;
  for (unsigned cuts = 0; cuts < 1U << axes.size(); ++cuts) {
    if (std::vector<Box> boxes = boxes_of(axes, cuts); cost_of(boxes) < least) {
      least = cost_of(boxes);
      best = std::move(boxes);
    }
  }
  return best;
}

/// A window of one pixel, with the padding that the boxes still read.
Window padding_for(const std::vector<Box>& boxes, const Window& window, const Layout& image) {
  Window padding(window.size());
  for (const Box& box : boxes) {
    for (size_t axis = 0; axis < window.size(); ++axis) {
      const auto [first, count, first_tap, end_tap] = box[axis];
      const WindowAxis& along = window[axis];
      const int64_t begin = first * along.stride + first_tap * along.dilation - along.pad_begin;
      const int64_t last =
          begin + (count - 1) * along.stride + (end_tap - first_tap - 1) * along.dilation;
      padding[axis].pad_begin = std::max(padding[axis].pad_begin, -begin);
      padding[axis].pad_end = std::max(padding[axis].pad_end, last + 1 - image.shape[axis + 1]);
    }
  }
  return padding;
}

class ClippedStep {
 public:
  ClippedStep(const Machine& machine, const Convolution& convolution, const Operation& operation,
              const std::vector<Box>& boxes)
      : machine_(machine),
        convolution_(convolution),
        output_(operation.output()),
        channels_(operation.inputs[0].extent(-1) / convolution.groups),
        filters_(output_.extent(-1)),
        padding_(padding_for(boxes, convolution.window, operation.inputs[0])),
        image_(padding_, convolution.groups, operation.inputs[0], output_, scratch_),
        sums_(scratch_.take(output_.size())) {
    parts_.reserve(boxes.size());
    for (const Box& box : boxes) {
      parts_.push_back(part_for(box));
    }
  }

  int64_t scratch_bytes() const { return scratch_.bytes(); }

  void run(const Launch& launch) const {
    const auto* image = static_cast<const float*>(image_.padded_image(machine_, launch, 0));
    const int64_t group_filters = filters_ / convolution_.groups;
    for (const Part& part : parts_) {
      const auto locate_rows = [&](int64_t group, int64_t first_row, std::span<const float*> rows) {
        for (const float*& row : rows) {
          row = image + group * channels_ + part.first_start +
                part.starts.offset_at(first_row++, part.starts.rank());
        }
      };
      part.gemm.run({.locate_rows = locate_rows,
                     .packed = launch.addresses.input<float>(1),
                     .has_finite_weights = true,
                     .output = {sums_.in(launch), filters_},
                     .output_batch_stride = group_filters,
                     .bias = launch.addresses.input<float>(Epilogue::bias),
                     .bias_batch_stride = group_filters});
      machine_.for_ranges(
          part.pixels.size(), static_cast<double>(50 + filters_),
          [&](int64_t begin, int64_t end, int) {
            for (int64_t row = begin; row < end; ++row) {
              finish(launch.addresses, sums_.in(launch) + row * filters_,
                     part.first_pixel + part.pixels.offset_at(row, part.pixels.rank()));
            }
          });
    }
  }

 private:
  /// A box of every image. It has the places of its pixels' first taps, and of their results.
  struct Part {
    int64_t first_start;
    Layout starts;
    int64_t first_pixel;
    Layout pixels;
    Gemm gemm;
  };

  Part part_for(const Box& box) const {
    const Layout& padded = image_.padded();
    Layout starts{padded.type, {padded.shape[0]}, {padded.strides[0]}};
    Layout pixels{padded.type, {padded.shape[0]}, {output_.strides[0]}};
    int64_t first_start = 0;
    int64_t first_pixel = 0;
    for (size_t axis = 0; axis < box.size(); ++axis) {
      const WindowAxis& along = convolution_.window[axis];
      const Side& side = box[axis];
      const int64_t place = side.first * along.stride + side.first_tap * along.dilation -
                            along.pad_begin + padding_[axis].pad_begin;
      first_start += place * padded.strides[axis + 1];
      starts.shape.push_back(side.count);
      starts.strides.push_back(along.stride * padded.strides[axis + 1]);
      first_pixel += side.first * output_.strides[axis + 1];
      pixels.shape.push_back(side.count);
      pixels.strides.push_back(output_.strides[axis + 1]);
    }
    const GemmShape shape{convolution_.groups, starts.size(), filters_ / convolution_.groups,
                          segments_for(box), false};
    return {first_start, starts, first_pixel, pixels, Gemm(machine_, shape)};
  }

  std::vector<Segment> segments_for(const Box& box) const {
    std::vector<Segment> segments;
    for (int64_t tap = 0; tap < tap_count(convolution_.window); ++tap) {
      int64_t offset = 0;
      bool is_used = true;
      int64_t rest = tap;
      for (size_t axis = box.size(); axis-- > 0;) {
        const WindowAxis& along = convolution_.window[axis];
        const int64_t own = std::exchange(rest, rest / along.size) % along.size;
        is_used = is_used && own >= box[axis].first_tap && own < box[axis].end_tap;
        offset += (own - box[axis].first_tap) * along.dilation * image_.padded().strides[axis + 1];
      }
      segments.push_back({is_used ? offset : GemmShape::zeros, channels_});
    }
    return segments;
  }

  void finish(Addresses addresses, float* sums, int64_t offset) const {
    const Kernels& kernels = machine_.kernels;
    const Epilogue& epilogue = convolution_.epilogue;
    if (const auto* residual = addresses.input<float>(Epilogue::residual); residual != nullptr) {
      kernels.binary(Opcode::add, sums, residual + offset, sums, filters_);
    }
    float* output = addresses.output<float>() + offset;
    kernels.ramp({1, 0, epilogue.low, epilogue.high}, sums, output, filters_);
    kernels.activate(epilogue, {output}, 1, filters_);
  }

  const Machine& machine_;
  const Convolution& convolution_;
  const Layout& output_;
  /// Of one group.
  int64_t channels_;
  int64_t filters_;
  ScratchLayout scratch_;
  Window padding_;
  WindowRows image_;
  ScratchLayout::Piece sums_;
  std::vector<Part> parts_;
};

}  // namespace

bool pays_to_clip(const Convolution& convolution, const Operation& operation) {
  return !best_boxes(convolution, operation).empty();
}

Step prepare_clipped(const Machine& machine, const Convolution& convolution,
                     const Operation& operation) {
  // It points into itself, so it stays where it is.
  const auto step = std::make_shared<const ClippedStep>(machine, convolution, operation,
                                                        best_boxes(convolution, operation));
  return {[step](const Launch& launch) { step->run(launch); }, step->scratch_bytes()};
}

}  // namespace tenon::cpu
