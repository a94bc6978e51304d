// A short-time Fourier transform as a matmul with a table, so that it needs no trip to the host.

#include <cmath>
#include <numbers>

#include "base/numeric/elements.h"
#include "passes/rules.h"

namespace tenon {
namespace {

constexpr size_t step_input = 1;
constexpr size_t window_input = 2;
constexpr size_t frame_input = 3;
/// The table, and the work for a frame, grow with the square of its length.
constexpr int64_t longest_frame = 1024;

/// The weight of each sample of a frame. It is empty if the frame's length is unknown or too great.
std::vector<double> window_of(const Node& node) {
  if (const Value* window = node.input(window_input)) {
    const Tensor& weights = window->fact.constant.value();
    return weights.size() <= longest_frame ? elements_of<double>(weights) : std::vector<double>();
  }
  const Value* frame = node.input(frame_input);
  const int64_t length = frame == nullptr ? 0 : elements_of<int64_t>(*frame->fact.constant).at(0);
  return std::vector<double>(length > 0 && length <= longest_frame ? length : 0, 1.0);
}

/// [samples, 2 * bins]: what each sample adds to the real and the imaginary part of each bin.
Tensor table_of(const std::vector<double>& window, int64_t bins) {
  const int64_t length = std::ssize(window);
  std::vector<double> entries;
  entries.reserve(length * bins * 2);
  for (int64_t sample = 0; sample < length; ++sample) {
    for (int64_t bin = 0; bin < bins; ++bin) {
      const double turns = static_cast<double>(sample * bin % length) / static_cast<double>(length);
      entries.push_back(window[sample] * std::cos(2 * std::numbers::pi * turns));
      entries.push_back(-window[sample] * std::sin(2 * std::numbers::pi * turns));
    }
  }
  return Tensor::from({length, 2 * bins}, entries);
}

}  // namespace

/// The signal must be known to be real, and all the other inputs must be constants.
bool tabulate_stft(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  if (!is_operator(node, "STFT")) {
    return false;
  }
  const std::optional<Dims>& signal = node.inputs[0]->fact.shape;
  const auto is_fixed = [](const Value* input) { return input == nullptr || input->is_constant(); };
  if (!signal || (signal->size() != 2 && signal->back() != 1) ||
      !std::ranges::all_of(std::span(node.inputs).subspan(step_input), is_fixed)) {
    return false;
  }
  const std::vector<double> window = window_of(node);
  if (window.empty()) {
    return false;
  }
  const int64_t length = std::ssize(window);
  const int64_t bins = node.attributes.flag("onesided", true) ? length / 2 + 1 : length;
  std::vector<Value*> inputs = node.inputs;
  inputs.resize(frame_input + 1);
  inputs.push_back(rewrite.builder.constant(table_of(window, bins)));
  return rewrite.replace(rewrite.builder.add("TabulatedSTFT", inputs, node.attributes));
}

}  // namespace tenon
