#include "tools/convert/samples.h"

#include "base/error.h"
#include "base/text/text.h"
#include "tools/diagnose/comparison.h"

namespace tenon::conversion {
namespace {

/// For a model that takes any number.
constexpr int64_t rows_at_once = 8;

/// How many rows one batch has, or 0 if the sample is one batch as it is.
int64_t batch_rows(const std::vector<ValueInfo>& inputs, const NamedTensors& sample) {
  std::optional<int64_t> all_rows;
  int64_t rows = rows_at_once;
  for (const auto& [name, tensor] : sample) {
    const auto info = std::ranges::find(inputs, name, &ValueInfo::name);
    const Shape& shape = tensor.shape();
    // The one axis of a signal is no batch.
    if (info == inputs.end() || !info->shape || info->shape->size() != shape.size() ||
        shape.size() < 2 || all_rows.value_or(shape[0]) != shape[0]) {
      return 0;
    }
    all_rows = shape[0];
    rows = info->shape->front().size.value_or(rows);
  }
  return all_rows.value_or(0) > rows ? rows : 0;
}

Tensor rows_of(Tensor tensor, int64_t first, int64_t count) {
  Shape shape = tensor.shape();
  const int64_t row_bytes = static_cast<int64_t>(tensor.byte_size()) / shape[0];
  shape[0] = std::min(count, shape[0] - first);
  return Tensor::borrow(tensor.type(), shape,
                        static_cast<char*>(tensor.data()) + first * row_bytes);
}

/// Says how an output is broken; "" if it is not.
std::string damage_shown(const Comparison& comparison, std::optional<double> tolerance) {
  const Comparison::Counts& counts = comparison.counts();
  if (counts.non_finite > 0) {
    return fmt::format("has {} elements that are NaN or infinite on one side only",
                       counts.non_finite);
  }
  // A class or a detection near a threshold may well change.
  const int64_t changed = counts.unmatched + (tolerance ? counts.unequal_labels : 0);
  if (2 * changed > counts.elements) {
    return fmt::format("differs in {} of its {} elements", changed, counts.elements);
  }
  if (tolerance && counts.unequal_labels == 0 && comparison.finite_error() > *tolerance) {
    return fmt::format("has a relative error of {:.2g}", comparison.finite_error());
  }
  return "";
}

}  // namespace

std::vector<NamedTensors> in_batches(const std::vector<ValueInfo>& inputs,
                                     const std::vector<NamedTensors>& samples) {
  std::vector<NamedTensors> batches;
  for (const NamedTensors& sample : samples) {
    const int64_t rows = batch_rows(inputs, sample);
    if (rows == 0) {
      batches.push_back(sample);
      continue;
    }
    for (int64_t first = 0; first < sample.begin()->second.shape()[0]; first += rows) {
      NamedTensors& batch = batches.emplace_back();
      for (const auto& [name, tensor] : sample) {
        batch[name] = rows_of(tensor, first, rows);
      }
    }
  }
  return batches;
}

Results run_samples(const Session& session, const std::vector<NamedTensors>& samples) {
  Results results;
  for (const NamedTensors& batch : in_batches(session.inputs(), samples)) {
    results.push_back(
        session.run_data(with_half_inputs(session.inputs(), {batch.begin(), batch.end()})));
  }
  return results;
}

Session load_staged(onnx::StagedModel& staged, SessionOptions options) {
  const onnx::StagedModel::Preview preview = staged.preview();
  options.external_data_folder = preview.data_folder;
  return Session(preview.model, options);
}

std::vector<Outcome> compare(const Session& converted, const std::vector<NamedTensors>& samples,
                             const Results& expected, std::optional<double> tolerance) {
  const Results found = run_samples(converted, samples);
  std::vector<Outcome> outcomes;
  for (size_t output = 0; output < converted.outputs().size(); ++output) {
    Comparison comparison;
    for (size_t batch = 0; batch < found.size(); ++batch) {
      comparison.add(found[batch][output], expected[batch][output]);
    }
    outcomes.push_back({comparison.deviation(converted.outputs()[output].name),
                        damage_shown(comparison, tolerance)});
  }
  return outcomes;
}

}  // namespace tenon::conversion
