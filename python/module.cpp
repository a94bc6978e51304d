// tenon._core: the public C++ API, for Python. ONNX Runtime's interface is built on it in Python.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <tenon/tenon.h>

#include <array>

#include "arrays.h"
#include "binding.h"
#include "inspection.h"
#include "onnxruntime.h"
#include "signals.h"
#include "tools.h"
#include "training.h"
#include "values.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tenon {
namespace {

/// With no `output_names`, it gives all the outputs.
nb::list run_unlocked(const Session& session, const NamedData& inputs,
                      const std::vector<std::string>& output_names, const RunOptions& options) {
  std::vector<Datum> outputs;
  {
    const nb::gil_scoped_release unlocked;
    outputs = output_names.empty() ? session.run_all(inputs, options)
                                   : session.run_data(inputs, output_names, options);
  }
  nb::list results;
  for (const Datum& output : outputs) {
    results.append(to_python(output));
  }
  return results;
}

/// A value without a type is a container; see from_python().
nb::list run(const Session& session, const std::vector<std::string>& names,
             const std::vector<nb::object>& values,
             const std::vector<std::optional<ElementType>>& types,
             const std::vector<std::string>& output_names, const StopFlag* stop,
             ort::Trace* trace) {
  NamedData inputs;
  for (size_t index = 0; index < names.size(); ++index) {
    const nb::object& value = values.at(index);
    const std::optional<ElementType> type = types.at(index);
    inputs.emplace(names[index], type ? from_numpy(value, *type) : from_python(value));
  }
  return run_unlocked(session, inputs, output_names, run_options(stop, trace));
}

/// The usual call, with nothing to convert: a dict of arrays that can be read in place, for a model
/// that gives only types that NumPy has. It returns None for any other, and has then done nothing.
nb::object run_arrays(const Session& session, nb::handle output_names, nb::handle feed,
                      const StopFlag* stop, ort::Trace* trace) {
  const auto is_plain = [](const ValueInfo& info) {
    return info.wrapping.is_plain() && is_numpy_type(info.type);
  };
  std::vector<std::string> names;
  const bool has_names = output_names.is_none() || (PyList_CheckExact(output_names.ptr()) &&
                                                    nb::try_cast(output_names, names));
  const auto needs_no_view = [](const ValueInfo& info) {
    return is_numpy_type(info.type) || info.type == ElementType::string;
  };
  // Each input is sought among all the others here.
  constexpr size_t most_inputs = 1000;
  if (!has_names || !PyDict_CheckExact(feed.ptr()) || session.inputs().size() > most_inputs ||
      !std::ranges::all_of(session.outputs(), needs_no_view)) {
    return nb::none();
  }
  // Another thread may empty the dict while the model runs, so a copy keeps the arrays alive.
  const auto arrays = nb::steal<nb::dict>(PyDict_Copy(feed.ptr()));
  if (!arrays.is_valid()) {
    throw nb::python_error();
  }
  NamedData inputs;
  for (const auto& [key, value] : arrays) {
    std::string_view name;
    const auto info = nb::try_cast(key, name)
                          ? std::ranges::find(session.inputs(), name, &ValueInfo::name)
                          : session.inputs().end();
    std::optional<Tensor> tensor = info != session.inputs().end() && is_plain(*info)
                                       ? view_array(value, info->type)
                                       : std::nullopt;
    if (!tensor) {
      return nb::none();
    }
    inputs.emplace(name, std::move(*tensor));
  }
  return run_unlocked(session, inputs, names, run_options(stop, trace));
}

/// Raises the class of tenon.errors that belongs to the code.
void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  static constexpr std::array class_names = {
      "InvalidArgument", "NoSuchFile", "InvalidProtobuf",  "InvalidGraph",
      "NotImplemented",  "EPFail",     "RuntimeException", "Fail"};
  static_assert(class_names.size() == static_cast<size_t>(ErrorCode::failure) + 1);
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type =
        nb::module_::import_("tenon.errors").attr(class_names[static_cast<size_t>(error.code())]);
    const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
    PyErr_SetObject(type.ptr(), message.ptr());
  }
}

void bind_descriptions(nb::module_& module) {
  nb::enum_<ElementType> types(module, "ElementType");
  for (int number = 1; size_of(static_cast<ElementType>(number)) > 0; ++number) {
    const auto type = static_cast<ElementType>(number);
    types.value(std::string(name_of(type)).c_str(), type);
  }
  nb::class_<Axis>(module, "Axis").def_ro("size", &Axis::size).def_ro("name", &Axis::name);
  using Container = Wrapping::Container;
  nb::enum_<Container>(module, "Container")
      .value("none", Container::none)
      .value("sequence", Container::sequence)
      .value("map", Container::map)
      .value("sequence_of_maps", Container::sequence_of_maps);
  nb::class_<Wrapping>(module, "Wrapping")
      .def_ro("container", &Wrapping::container)
      .def_ro("key_type", &Wrapping::key_type)
      .def_ro("is_optional", &Wrapping::is_optional)
      .def("is_plain", &Wrapping::is_plain);
  nb::class_<ValueInfo>(module, "ValueInfo")
      .def_ro("name", &ValueInfo::name)
      .def_ro("type", &ValueInfo::type)
      .def_ro("shape", &ValueInfo::shape)
      .def_ro("wrapping", &ValueInfo::wrapping)
      .def_ro("is_sparse", &ValueInfo::is_sparse)
      .def("description", &ValueInfo::description);
}

void bind_operators(nb::module_& module) {
  using Form = OperatorInfo::Form;
  nb::enum_<Form>(module, "Form")
      .value("elementwise", Form::elementwise)
      .value("primitives", Form::primitives)
      .value("expanded", Form::expanded)
      .value("planned", Form::planned)
      .value("host", Form::host);
  nb::class_<OperatorInfo>(module, "OperatorInfo")
      .def_ro("domain", &OperatorInfo::domain)
      .def_ro("name", &OperatorInfo::name)
      .def_ro("form", &OperatorInfo::form)
      .def_ro("has_gradient", &OperatorInfo::has_gradient);
  module.def("supported_operators", &supported_operators);
}

void bind_devices(nb::module_& module) {
  nb::enum_<DeviceKind>(module, "DeviceKind")
      .value("cpu", DeviceKind::cpu)
      .value("cuda", DeviceKind::cuda);
  nb::class_<DeviceStatus>(module, "DeviceStatus")
      .def_ro("usable", &DeviceStatus::usable)
      .def_ro("description", &DeviceStatus::description);
  module.def("device_status", &device_status, "kind"_a, "device_id"_a = 0, "threads"_a = 0,
             nb::call_guard<nb::gil_scoped_release>());
  module.def("add_cuda_library_folders", &add_cuda_library_folders, "folders"_a);
}

void bind_session(nb::module_& module) {
  nb::enum_<Precision>(module, "Precision")
      .value("as_stored", Precision::as_stored)
      .value("float16", Precision::float16)
      .value("bfloat16", Precision::bfloat16);
  nb::class_<SessionOptions>(module, "Options")
      .def(nb::init<>())
      .def_rw("device", &SessionOptions::device)
      .def_rw("device_id", &SessionOptions::device_id)
      .def_rw("threads", &SessionOptions::threads)
      .def("set_cuda_stream",
           [](SessionOptions& options, std::uintptr_t stream) {
             options.cuda_stream = pointer_from(stream);
           })
      .def_rw("use_tf32", &SessionOptions::use_tf32)
      .def_rw("use_tf32_in_convolutions", &SessionOptions::use_tf32_in_convolutions)
      .def_rw("use_bfloat16", &SessionOptions::use_bfloat16)
      .def_rw("zero_padding", &SessionOptions::zero_padding)
      .def_rw("precision", &SessionOptions::precision)
      .def_rw("gpu_mem_limit", &SessionOptions::gpu_mem_limit, nb::for_setter(nb::arg().none()))
      .def_rw("memory_limit", &SessionOptions::memory_limit, nb::for_setter(nb::arg().none()))
      .def_rw("use_cuda_graphs", &SessionOptions::use_cuda_graphs)
      .def_rw("optimize", &SessionOptions::optimize)
      .def("add_custom_operator", [](SessionOptions& options, nb::handle op) {
        options.custom_operators.push_back(custom_operator(op));
      });
  const auto run_operators = [](const Session& session) {
    nb::dict counts;
    for (const auto& [name, count] : session.info().run_operators) {
      counts[name.c_str()] = count;
    }
    return counts;
  };
  nb::class_<Session>(module, "Session")
      .def("inputs", &Session::inputs)
      .def("optional_inputs", &Session::optional_inputs)
      .def("outputs", &Session::outputs)
      .def("run_operators", run_operators)
      .def("warnings", [](const Session& session) { return session.info().warnings; })
      .def("run_arrays", &run_arrays, "output_names"_a.none(), "feed"_a.none(),
           "stop"_a = nb::none(), "trace"_a = nb::none())
      .def("run", &run, "names"_a, "values"_a, "types"_a, "output_names"_a, "stop"_a = nb::none(),
           "trace"_a = nb::none());
}

}  // namespace
}  // namespace tenon

NB_MODULE(_core, module) {
  // A session in a global variable may outlive the interpreter, and that is no leak to report.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(tenon::translate_error);
  tenon::import_numpy();
  tenon::watch_main_thread();
  module.def("version", &tenon::version);
  tenon::bind_descriptions(module);
  tenon::bind_operators(module);
  tenon::bind_devices(module);
  tenon::bind_session(module);
  tenon::bind_onnxruntime(module);
  tenon::bind_binding(module);
  tenon::bind_inspection(module);
  tenon::bind_training(module);
  tenon::bind_tools(module);
}
