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

/// One for each output. It throws if they show that the conversion is broken: for a NaN or an
/// infinity on one side, for a result of quite another size, and beyond `tolerance` if there is
/// one.
std::vector<Deviation> compare(const Session& converted, const std::vector<NamedTensors>& samples,
                               const Results& expected, std::optional<double> tolerance);

}  // namespace tenon::conversion
