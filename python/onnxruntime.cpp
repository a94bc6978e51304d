#include "onnxruntime.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <nanobind/stl/vector.h>
#include "binding.h"
#include "signals.h"
#include "values.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tenon {
namespace {

Session load(nb::handle model, const ort::Settings& settings, ort::Trace* trace) {
  ort::ModelSource source;
  if (nb::bytes bytes; nb::try_cast(model, bytes)) {
    source = std::span(static_cast<const std::byte*>(bytes.data()), bytes.size());
  } else {
    source = nb::cast<std::filesystem::path>(model);
  }
  const nb::gil_scoped_release unlocked;
  return ort::load(source, settings, trace);
}

/// The arguments of ModelMetadata.
nb::tuple metadata_of(const Session& session) {
  const ModelInfo& info = session.info();
  nb::dict entries;
  for (const auto& [key, value] : info.metadata) {
    entries[decode(key)] = decode(value);
  }
  return nb::make_tuple(decode(info.producer), decode(info.graph_name), decode(info.domain),
                        decode(info.description), decode(info.graph_description),
                        info.version.value_or(INT64_MAX), entries);
}

/// Its two versions, and each parameter with its element type.
nb::tuple read_adapter_file(const std::filesystem::path& path) {
  const Adapter adapter = read_adapter(path);
  nb::dict parameters;
  for (const auto& [name, tensor] : adapter.parameters) {
    parameters[decode(name)] = nb::make_tuple(to_numpy(tensor), tensor.type());
  }
  return nb::make_tuple(adapter.adapter_version, adapter.model_version, parameters);
}

void write_adapter_file(const std::filesystem::path& path, int adapter_version, int model_version,
                        const nb::dict& parameters) {
  Adapter adapter{adapter_version, model_version};
  for (const auto [name, typed_array] : parameters) {
    adapter.parameters[nb::cast<std::string>(name)] = from_python(typed_array).tensor();
  }
  write_adapter(adapter, path);
}

/// The memory that these are given must live until the model is loaded.
void bind_settings(nb::module_& module) {
  using ort::Settings;
  const auto add_initializer = [](Settings& settings, const std::string& name,
                                  nb::handle typed_array) {
    settings.options.initializers[name] = from_python(typed_array).tensor();
  };
  const auto add_external_file = [](Settings& settings, const std::string& name,
                                    std::uintptr_t address, size_t size) {
    settings.options.external_files[name] = {static_cast<const std::byte*>(pointer_from(address)),
                                             size};
  };
  const auto add_operator_library = [](Settings& settings, const std::filesystem::path& path) {
    for (CustomOperator& op : ort::operators_in_library(path, settings)) {
      settings.options.custom_operators.push_back(std::move(op));
    }
  };
  const auto fix_axes = [](Settings& settings, const std::map<std::string, std::int64_t>& by_name,
                           const std::map<std::string, std::int64_t>& by_denotation) {
    settings.options.axis_sizes = by_name;
    settings.options.axis_sizes_by_denotation = by_denotation;
  };
  nb::class_<Settings>(module, "Settings")
      .def(nb::init<>())
      .def_rw("options", &Settings::options)
      .def_rw("entries", &Settings::entries)
      .def_rw("optimized_model", &Settings::optimized_model)
      .def("apply_entries",
           [](Settings& settings) { settings.options = ort::options_of(settings); })
      .def("fix_axes", fix_axes, "by_name"_a, "by_denotation"_a)
      .def("add_initializer", add_initializer, "name"_a, "typed_array"_a, nb::keep_alive<1, 3>())
      .def("add_external_file", add_external_file, "name"_a, "address"_a, "size"_a)
      .def("add_operator_library", add_operator_library, "path"_a);
}

}  // namespace

RunOptions run_options(const StopFlag* stop, ort::Trace* trace) {
  return {stop == nullptr ? nullptr : &stop->is_set, trace == nullptr ? nullptr : trace->profile(),
          signal_heartbeat()};
}

void bind_onnxruntime(nb::module_& module) {
  bind_settings(module);
  nb::class_<StopFlag>(module, "StopFlag")
      .def(nb::init<>())
      .def_prop_rw(
          "is_set", [](const StopFlag& flag) { return flag.is_set.load(); },
          [](StopFlag& flag, bool value) { flag.is_set = value; })
      .def("__getstate__", [](const StopFlag& flag) { return int{flag.is_set}; })
      .def("__setstate__", [](StopFlag& flag, int state) { new (&flag) StopFlag{state != 0}; });
  nb::class_<ort::Trace>(module, "Trace")
      .def(nb::init<std::filesystem::path>(), "prefix"_a)
      .def("start_nanoseconds", &ort::Trace::start_nanoseconds)
      .def("end", [](ort::Trace& trace) { return decode(trace.end().string()); });
  module.def("load", load, "model"_a, "settings"_a, "trace"_a.none());
  module.def("read_adapter", read_adapter_file, "path"_a);
  module.def("write_adapter", write_adapter_file, "path"_a, "adapter_version"_a, "model_version"_a,
             "parameters"_a);
  module.def("sample_files", sample_files, "path"_a);
  module.def("metadata_of", metadata_of, "session"_a);
  module.def("use_cuda_provider", ort::use_cuda_provider, "options"_a, "provider_options"_a);
  module.def("cuda_provider_options", ort::cuda_provider_options, "options"_a);
  module.def(
      "type_name", [](ElementType type) { return std::string(ort::type_name(type)); }, "type"_a);
  module.def("onnxruntime_version", ort::version_text);
  module.def("set_random_seed", set_random_seed, "seed"_a);
}

}  // namespace tenon
