#include "tenon/convert.h"
#include "onnx/file_guard.h"

#include <bit>
#include <set>

#include "base/memory/lack_of_memory.h"
#include "base/os/files.h"
#include "base/text/text.h"
#include "onnx/graph_importer.h"
#include "onnx/import.h"
#include "onnx/writer.h"
#include "runtime/session/conditions.h"
#include "runtime/session/devices.h"
#include "tools/convert/samples.h"
#include "tools/convert/steps.h"

namespace tenon {
namespace conversion {
namespace {

int64_t count_nodes(GraphMessage& graph) {
  int64_t count = 0;
  for_each_graph(graph, [&](const GraphMessage& inner) { count += std::ssize(inner.nodes); });
  return count;
}

/// The ranges of its activations come from the calibration inputs.
bool is_calibrated(const ConvertOptions& options) {
  return !options.calibration.empty() &&
         (options.quantize == CodeType::int8 || options.quantize == CodeType::float8);
}

void check_options(const ConvertOptions& options) {
  const auto require = [](bool holds, std::string_view rule) {
    if (!holds) {
      fail(ErrorCode::invalid_argument, "{}", rule);
    }
  };
  const bool is_half = options.precision != Precision::as_stored;
  const bool is_float16 = options.precision == Precision::float16;
  require(!is_half || options.quantize == CodeType::none ||
              (is_float16 && options.quantize != CodeType::int8),
          "the only types that can be combined are float16 and either int4 or float8");
  require(options.quantize != CodeType::float8 || !options.calibration.empty(),
          "float8 needs calibration inputs");
  require(is_half || !options.converts_io,
          "inputs and outputs can be converted only to float16 or bfloat16");
  require(options.calibration.empty() || is_float16 || is_calibrated(options),
          "calibration inputs serve only int8, float8 and float16");
  require(options.block_size >= 16 && options.block_size <= 256 &&
              std::has_single_bit(static_cast<std::uint64_t>(options.block_size)),
          "the block size must be 16, 32, 64, 128 or 256");
}

void check_exclusions(const Job& job) {
  std::set<Name> unseen(job.options.excluded_nodes.begin(), job.options.excluded_nodes.end());
  for_each_graph(job.draft.graph(), [&](const GraphMessage& graph) {
    for (const NodeMessage& node : graph.nodes) {
      unseen.erase(node.name);
    }
  });
  if (!unseen.empty()) {
    fail(ErrorCode::invalid_argument, "cannot exclude {}: the model has no node of that name",
         in_quotes(*unseen.begin()));
  }
}

/// Some exporters list every weight as an input too, and a run could then replace it.
void freeze_weights(const Job& job) {
  Draft& draft = job.draft;
  const size_t count =
      std::erase_if(draft.graph().inputs, [&](const onnx::ValueInfoMessage& input) {
        const auto found = draft.document.weights.find(input.name);
        return found != draft.document.weights.end() &&
               found->second.type == ElementType::float32 && found->second.size() > 1 &&
               draft.inputs.erase(input.name) > 0;
      });
  if (count > 0) {
    job.result.warnings.push_back(
        fmt::format("{} weights that were optional inputs are now constants", count));
  }
}

/// The nodes of much arithmetic or many weights that quantising has left as they were.
std::map<std::string, int64_t> count_left_in_float(const Draft& draft) {
  NameSet dequantized;
  std::map<std::string, int64_t> counts;
  for_each_graph(draft.graph(), [&](const GraphMessage& graph) {
    for (const NodeMessage& node : graph.nodes) {
      if (draft.is(node, "DequantizeLinear")) {
        dequantized.insert(node.outputs[0]);
      }
      const Weight* table = draft.is(node, "Gather") ? draft.constant(input_of(node, 0)) : nullptr;
      const bool is_float_table =
          table != nullptr && table->shape.size() == 2 && is_float(table->type);
      const bool multiplies = draft.is_among(
          node, {"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "RNN", "GRU", "LSTM"});
      if (is_float_table || (multiplies && !dequantized.contains(input_of(node, 1)))) {
        ++counts[std::string(node.operator_name)];
      }
    }
  });
  return counts;
}

void change_numbers(const Job& job) {
  const ConvertOptions& options = job.options;
  if (options.precision != Precision::as_stored) {
    convert_to_half(job);
  }
  const int64_t halved = std::exchange(job.result.nodes_converted, 0);
  if (options.quantize == CodeType::float8) {
    quantize_to_float8(job);
  } else if (options.quantize != CodeType::none) {
    if (is_calibrated(options)) {
      quantize_statically(job);
    }
    quantize_weights(job);
  }
  if (options.quantize != CodeType::none) {
    job.result.left_in_float = count_left_in_float(job.draft);
  }
  job.result.nodes_converted = std::max(job.result.nodes_converted, halved);
  if (job.result.nodes_converted == 0) {
    job.result.warnings.emplace_back(
        "no node was converted: the model has no float32 matmul or convolution that suits the "
        "type");
  }
}

/// The relative error beyond which a result is broken, and not just less exact. There is none where
/// the least change may reorder an output, or where two runs differ anyway.
std::optional<double> breaking_error(const Job& job) {
  bool is_steady = true;
  for_each_graph(job.draft.graph(), [&](const GraphMessage& graph) {
    for (const NodeMessage& node : graph.nodes) {
      const Traits traits = job.draft.traits_of(node);
      is_steady = is_steady && traits.randomness != Randomness::always && !traits.ranks;
    }
  });
  const double error = job.options.quantize == CodeType::none ? 0.25 : 0.75;
  return is_steady ? std::optional(error) : std::nullopt;
}

/// The first batches of the calibration inputs, which stand in for samples to judge 8 bits by.
std::vector<NamedTensors> calibration_probes(const Session& original,
                                             const ConvertOptions& options) {
  constexpr size_t most_batches = 16;
  std::vector<NamedTensors> batches = in_batches(original.inputs(), options.calibration);
  batches.resize(std::min(batches.size(), most_batches));
  return batches;
}

/// Only samples that the user gave for the purpose can keep the model from being written.
void judge(const Job& job, const Outcome& outcome) {
  // Good int8 models stay within a few per cent.
  constexpr double worrying_error = 0.1;
  const Deviation& deviation = outcome.deviation;
  if (!job.options.samples.empty()) {
    if (!outcome.damage.empty()) {
      fail(ErrorCode::failure,
           "nothing was written, since the conversion breaks the model: on the samples, output {} "
           "{}. Calibrate on them, or exclude the nodes that cause it.",
           in_quotes(deviation.name), outcome.damage);
    }
    job.result.errors.push_back(deviation);
  }
  const bool is_float8 = job.options.quantize == CodeType::float8;
  if ((job.options.quantize == CodeType::int8 || is_float8) &&
      (!outcome.damage.empty() || (breaking_error(job) && deviation.relative > worrying_error))) {
    job.result.warnings.push_back(
        fmt::format("{} damages output {}: its relative error is {:.2g}. Find the nodes that "
                    "cause it with verify --against, and exclude them",
                    is_float8 ? "float8" : "int8", in_quotes(deviation.name), deviation.relative));
  }
}

/// `load` makes a session of the original.
Conversion convert_document(onnx::Document& document, const std::filesystem::path& output,
                            const ConvertOptions& options,
                            FunctionRef<Session(const SessionOptions&)> load) {
  check_options(options);
  SessionOptions running{.threads = options.threads,
                         .custom_operators = options.custom_operators,
                         .external_data_folder = options.external_data_folder,
                         .memory_limit = options.memory_limit};
  const auto scope = Conditions(running).for_load();
  Draft draft(document, options.custom_operators);
  Conversion result;
  const Job job{draft, options, result, output, thread_count(running)};
  const bool changes_numbers =
      options.precision != Precision::as_stored || options.quantize != CodeType::none;
  const std::string source =
      document.path.empty() ? "the model" : in_quotes(document.path.string());
  const auto blaming_model = [&](FunctionRef<void()> work) {
    onnx::at_place("cannot convert " + source,
                   [&] { onnx::blaming_file(document.model.bytes, work); });
  };
  // An output that cannot be written should fail before the long work does.
  const NewFile never_committed(output);
  const onnx::FileGuard guard(document, output, options.write.input_files);
  if (!options.write.external_data.empty()) {
    guard.check_data(onnx::data_path_of(output, options.write.external_data));
  }
  std::vector<NamedTensors> samples = options.samples;
  Results expected;
  if (!samples.empty() || is_calibrated(options)) {
    const Session original = load(running);
    samples = samples.empty() ? calibration_probes(original, options) : samples;
    expected = run_samples(original, samples);
  }

  result.nodes_before = count_nodes(draft.graph());
  blaming_model([&] { flatten(draft, changes_numbers); });
  check_exclusions(job);
  if (changes_numbers) {
    freeze_weights(job);
  }
  blaming_model([&] { simplify(draft); });
  if (changes_numbers) {
    change_numbers(job);
  }
  result.nodes_after = count_nodes(draft.graph());
  onnx::StagedModel staged(document, output, options.write);
  if (!samples.empty()) {
    // The CPU's rewrites would keep float32 between the steps, and so hide what a GPU would meet.
    running.optimize = options.precision != Precision::float16;
    for (const Outcome& outcome :
         compare(load_staged(staged, running), samples, expected, breaking_error(job))) {
      judge(job, outcome);
    }
  }
  result.written = staged.commit(guard);
  return result;
}

}  // namespace

bool Job::excludes(const NodeMessage& node) const {
  return std::ranges::count(options.excluded_nodes, node.name) > 0;
}

}  // namespace conversion

Conversion convert(const std::filesystem::path& model, const std::filesystem::path& output,
                   const ConvertOptions& options) {
  onnx::Document document(model, options.external_data_folder);
  return reporting_lack_of_memory([&] {
    return conversion::convert_document(
        document, output, options,
        [&](const SessionOptions& running) { return Session(model, running); });
  });
}

Conversion convert_bytes(std::span<const std::byte> model, const std::filesystem::path& output,
                         const ConvertOptions& options) {
  onnx::Document document(model, options.external_data_folder);
  return reporting_lack_of_memory([&] {
    return conversion::convert_document(
        document, output, options,
        [&](const SessionOptions& running) { return Session::from_bytes(model, running); });
  });
}

}  // namespace tenon
