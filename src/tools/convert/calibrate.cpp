// The model reduces each value to its extremes itself, so that calibrating takes hardly more memory
// than a run.

#include <cmath>

#include "base/error.h"
#include "base/numeric/elements.h"
#include "base/text/text.h"
#include "onnx/writer.h"
#include "tools/convert/samples.h"
#include "tools/convert/steps.h"

namespace tenon::conversion {
namespace {

/// A session whose outputs are the least and the largest element of each value in turn. It lists
/// the values in `order`.
Session measuring_session(const Job& job, NameSet values, Names& order) {
  GraphMessage& graph = job.draft.graph();
  const GraphMessage original = graph;
  graph.nodes.clear();
  graph.outputs.clear();
  const auto measure = [&](Name value) {
    if (values.erase(value) == 0) {
      return;
    }
    order.push_back(value);
    for (const Name extreme : {"ReduceMin", "ReduceMax"}) {
      const std::string name = std::string(value) + "_extreme";
      graph.outputs.push_back({job.draft.append(graph.nodes, extreme, {value}, name), {}});
    }
  };
  for (const NodeMessage& node : original.nodes) {
    std::ranges::for_each(node.inputs, measure);
    graph.nodes.push_back(node);
    std::ranges::for_each(node.outputs, measure);
  }
  onnx::StagedModel staged(job.draft.document, job.output);
  graph = original;
  return load_staged(staged, {.threads = job.threads,
                              .custom_operators = job.options.custom_operators,
                              .memory_limit = job.options.memory_limit});
}

}  // namespace

std::unordered_map<Name, Range> calibrate(const Job& job, const NameSet& values) {
  std::unordered_map<Name, Range> ranges;
  if (values.empty()) {
    return ranges;
  }
  Names names;
  const Session session = measuring_session(job, values, names);
  const std::vector<NamedTensors> batches = in_batches(session.inputs(), job.options.calibration);
  for (size_t batch = 0; batch < batches.size(); ++batch) {
    const std::vector<Tensor> extremes = session.run(batches[batch]);
    for (size_t index = 0; index < names.size(); ++index) {
      Range& range = ranges[names[index]];
      const auto low = static_cast<float>(elements_of<double>(extremes[2 * index])[0]);
      const auto high = static_cast<float>(elements_of<double>(extremes[2 * index + 1])[0]);
      // A NaN stays.
      range.low = std::isnan(low) ? low : std::min(range.low, low);
      range.high = std::max(range.high, high);
    }
    if (job.options.write.progress) {
      job.options.write.progress(
          {"calibrating", static_cast<int64_t>(batch) + 1, std::ssize(batches)});
    }
  }
  return ranges;
}

Range finite_range(const std::unordered_map<Name, Range>& ranges, Name value) {
  const Range range = ranges.at(value);
  if (!std::isfinite(range.high - range.low)) {
    fail(ErrorCode::invalid_argument, "{} is not finite on the calibration inputs",
         in_quotes(value));
  }
  return range;
}

}  // namespace tenon::conversion
