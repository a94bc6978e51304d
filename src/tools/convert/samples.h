#pragma once

// Running a model on sample inputs, before and after its conversion.

#include "onnx/writer.h"
#include "tenon/convert.h"

namespace tenon::conversion {

/// Cuts the samples along their first axis into the batches that the model takes. Nothing is
/// copied, so the samples must outlive the result.
std::vector<NamedTensors> in_batches(const std::vector<ValueInfo>& inputs,
                                     const std::vector<NamedTensors>& samples);

/// For each batch, the outputs.
using Results = std::vector<std::vector<Datum>>;

Results run_samples(const Session& session, const std::vector<NamedTensors>& samples);

Session load_staged(onnx::StagedModel& staged, SessionOptions options);

struct Outcome {
  Deviation deviation;
  /// How the output is broken, or "": a NaN or an infinity on one side, a result of quite another
  /// size, or an error beyond the tolerance.
  std::string damage;
};

/// One for each output.
std::vector<Outcome> compare(const Session& converted, const std::vector<NamedTensors>& samples,
                             const Results& expected, std::optional<double> tolerance);

}  // namespace tenon::conversion
