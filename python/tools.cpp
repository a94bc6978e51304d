// tenon/convert.h, tenon/inputs.h and tenon/reports.h, for Python. A report crosses as its JSON and
// its text.

#include "tools.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "values.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tenon {
namespace {

using Path = std::filesystem::path;

/// The values are as from_python() takes them.
NamedData data_from(const nb::dict& values) {
  NamedData data;
  for (const auto& [name, value] : values) {
    data[nb::cast<std::string>(name)] = from_python(value);
  }
  return data;
}

std::vector<NamedTensors> sets_from(const nb::list& feeds) {
  std::vector<NamedTensors> sets;
  for (const nb::handle feed : feeds) {
    NamedTensors& tensors = sets.emplace_back();
    for (const auto& [name, datum] : data_from(nb::cast<nb::dict>(feed))) {
      tensors[name] = datum.tensor();
    }
  }
  return sets;
}

template <typename Work>
nb::tuple report_of(Work work) {
  const auto report = [&] {
    const nb::gil_scoped_release unlocked;
    return work();
  }();
  const std::string text = to_text(report);
  return nb::make_tuple(to_json(report), nb::bytes(text.data(), text.size()));
}

nb::tuple convert_model(const Path& model, const Path& output, ConvertOptions options,
                        const SessionOptions& running, const nb::list& calibration,
                        const nb::list& samples, const nb::object& progress) {
  if (!running.initializers.empty() || !running.external_files.empty()) {
    throw Error(ErrorCode::not_implemented,
                "a model cannot be converted with weights that the session options give");
  }
  options.custom_operators = running.custom_operators;
  options.threads = running.threads;
  options.memory_limit = running.memory_limit;
  options.external_data_folder = running.external_data_folder;
  options.calibration = sets_from(calibration);
  options.samples = sets_from(samples);
  // Calling into Python also lets Ctrl-C stop the work.
  options.write.progress = [&](const Progress& step) {
    const nb::gil_scoped_acquire locked;
    progress(std::string(step.stage), step.done, step.total);
  };
  return report_of([&] { return convert(model, output, options); });
}

ConvertOptions convert_options(Precision precision, bool converts_io, int code_type,
                               std::int64_t block_size, std::vector<std::string> excluded,
                               std::string external_data, std::vector<Path> input_files) {
  return {
      .write = {.external_data = std::move(external_data), .input_files = std::move(input_files)},
      .precision = precision,
      .converts_io = converts_io,
      .quantize = static_cast<CodeType>(code_type),
      .block_size = block_size,
      .excluded_nodes = std::move(excluded)};
}

nb::dict read_file(const Path& file, const std::vector<ValueInfo>& inputs,
                   const SessionOptions& options) {
  nb::dict arrays;
  for (const auto& [name, tensor] : read_inputs(file, inputs, "", options)) {
    arrays[name.c_str()] = nb::make_tuple(to_numpy(tensor), tensor.type());
  }
  return arrays;
}

}  // namespace

void bind_tools(nb::module_& module) {
  const nb::class_<ConvertOptions> conversion(module, "ConvertOptions");
  module.def("convert_options", &convert_options);
  module.def("convert", &convert_model);
  module.def("inputs_of", &inputs_of);
  module.def("sample_files", &sample_files);
  module.def("read_inputs", &read_file);

  // It points into the arrays, which the caller keeps.
  const nb::class_<Trial> trials(module, "Trial");
  module.def(
      "trial",
      [](const SessionOptions& options, const nb::dict& inputs,
         std::map<std::string, std::int64_t> axes, std::map<std::string, Shape> shapes) {
        return Trial{options, data_from(inputs), {std::move(axes), std::move(shapes)}};
      },
      nb::keep_alive<0, 2>());
  module.def("inspect", [](const Path& model, const Trial& trial) {
    return report_of([&] { return inspect(model, trial); });
  });
  module.def(
      "verify",
      [](const Path& model, const Trial& trial, const std::optional<Path>& against,
         std::optional<double> tolerance) {
        return report_of([&] { return verify(model, trial, {against.value_or(""), tolerance}); });
      },
      "model"_a, "trial"_a, "against"_a.none(), "tolerance"_a.none());
  module.def(
      "profile",
      [](const Path& model, const Trial& trial, int runs, const std::optional<Path>& trace) {
        return report_of([&] { return profile(model, trial, {runs, trace.value_or("")}); });
      },
      "model"_a, "trial"_a, "runs"_a, "trace"_a.none());
}

}  // namespace tenon
