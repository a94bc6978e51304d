// tenon._core: the public C++ API, for Python. ONNX Runtime's interface is built on it in Python.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <tenon/tenon.h>

#include <array>

namespace nb = nanobind;
using namespace nb::literals;

namespace tenon {
namespace {

using nb::dlpack::dtype;

/// A type that NumPy lacks crosses as the unsigned integer of its width, and Python gives it its
/// type from ml_dtypes.
dtype dtype_of(ElementType type) {
  using Code = nb::dlpack::dtype_code;
  Code code = Code::UInt;
  if (type == ElementType::boolean) {
    code = Code::Bool;
  } else if (type < ElementType::bfloat16) {
    const std::string_view name = name_of(type);
    code = name.starts_with("float") ? Code::Float : code;
    code = name.starts_with("int") ? Code::Int : code;
    code = name.starts_with("complex") ? Code::Complex : code;
  }
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(type)), 1};
}

/// Bytes that are not UTF-8 survive a round trip through `str`.
constexpr const char* odd_bytes = "surrogateescape";

nb::object checked(PyObject* result) {
  if (result == nullptr) {
    throw nb::python_error();
  }
  return nb::steal(result);
}

/// `bytes` are taken as they are, and anything else as str() gives it.
Tensor strings_from_numpy(nb::handle array) {
  std::vector<std::string> strings;
  for (const nb::handle item : nb::object(array.attr("flat"))) {
    const auto bytes = nb::borrow<nb::bytes>(
        nb::isinstance<nb::bytes>(item)
            ? nb::borrow(item)
            : checked(PyUnicode_AsEncodedString(nb::str(item).ptr(), "utf-8", odd_bytes)));
    strings.emplace_back(bytes.c_str(), bytes.size());
  }
  return Tensor::from_strings(nb::cast<Shape>(array.attr("shape")), strings);
}

nb::object strings_to_numpy(const Tensor& tensor) {
  nb::list items;
  for (const std::string_view text : tensor.strings()) {
    items.append(checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), odd_bytes)));
  }
  return nb::module_::import_("numpy").attr("array")(items, "O").attr("reshape")(tensor.shape());
}

/// Numbers share the array's memory. The library only reads its inputs.
Tensor from_numpy(nb::handle object, ElementType type) {
  if (type == ElementType::string) {
    return strings_from_numpy(object);
  }
  nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu> array;
  if (!nb::try_cast(object, array, false) || array.dtype() != dtype_of(type)) {
    throw Error(ErrorCode::invalid_argument,
                "an array is not contiguous, or lacks the element type that was stated");
  }
  return Tensor::borrow(type, Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                        const_cast<void*>(array.data()));
}

/// Hands the tensor's memory to NumPy.
nb::object to_numpy(Tensor tensor) {
  if (tensor.type() == ElementType::string) {
    return strings_to_numpy(tensor);
  }
  auto held = std::make_unique<Tensor>(std::move(tensor));
  const nb::capsule owner(held.get(),
                          [](void* pointer) noexcept { delete static_cast<Tensor*>(pointer); });
  Tensor& owned = *held.release();
  const std::vector<size_t> shape(owned.shape().begin(), owned.shape().end());
  return nb::ndarray<nb::numpy>(owned.data(), shape.size(), shape.data(), owner, nullptr,
                                dtype_of(owned.type()))
      .cast();
}

nb::list run(const Session& session, const std::vector<std::string>& names,
             const std::vector<nb::object>& arrays, const std::vector<ElementType>& types,
             const std::optional<std::vector<std::string>>& output_names) {
  NamedTensors inputs;
  for (size_t index = 0; index < names.size(); ++index) {
    inputs.emplace(names[index], from_numpy(arrays.at(index), types.at(index)));
  }
  std::vector<Tensor> outputs;
  {
    const nb::gil_scoped_release unlocked;
    outputs = output_names ? session.run(inputs, *output_names) : session.run(inputs);
  }
  nb::list results;
  for (Tensor& output : outputs) {
    results.append(to_numpy(std::move(output)));
  }
  return results;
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
  nb::class_<ValueInfo>(module, "ValueInfo")
      .def_ro("name", &ValueInfo::name)
      .def_ro("type", &ValueInfo::type)
      .def_ro("shape", &ValueInfo::shape);
}

void bind_devices(nb::module_& module) {
  nb::enum_<DeviceKind>(module, "DeviceKind")
      .value("cpu", DeviceKind::cpu)
      .value("cuda", DeviceKind::cuda);
  nb::class_<DeviceStatus>(module, "DeviceStatus")
      .def_ro("usable", &DeviceStatus::usable)
      .def_ro("description", &DeviceStatus::description);
  module.def("device_status", &device_status, "kind"_a, "device_id"_a = 0,
             nb::call_guard<nb::gil_scoped_release>());
  module.def("add_cuda_library_folders", &add_cuda_library_folders, "folders"_a);
}

void bind_session(nb::module_& module) {
  nb::class_<SessionOptions>(module, "Options")
      .def(nb::init<>())
      .def_rw("device", &SessionOptions::device)
      .def_rw("device_id", &SessionOptions::device_id)
      .def_rw("threads", &SessionOptions::threads)
      .def_rw("use_tf32", &SessionOptions::use_tf32)
      .def_rw("optimize", &SessionOptions::optimize);
  const auto from_path = [](const std::filesystem::path& path, const SessionOptions& options) {
    const nb::gil_scoped_release unlocked;
    return Session(path, options);
  };
  const auto from_bytes = [](const nb::bytes& model, const SessionOptions& options) {
    const std::span bytes(static_cast<const std::byte*>(model.data()), model.size());
    const nb::gil_scoped_release unlocked;
    return Session::from_bytes(bytes, options);
  };
  const auto run_operators = [](const Session& session) {
    nb::dict counts;
    for (const auto& [name, count] : session.info().run_operators) {
      counts[name.c_str()] = count;
    }
    return counts;
  };
  nb::class_<Session>(module, "Session")
      .def_static("from_path", from_path, "path"_a, "options"_a)
      .def_static("from_bytes", from_bytes, "model"_a, "options"_a)
      .def("inputs", &Session::inputs)
      .def("optional_inputs", &Session::optional_inputs)
      .def("outputs", &Session::outputs)
      .def("run_operators", run_operators)
      .def("run", &run, "names"_a, "arrays"_a, "types"_a, "output_names"_a.none());
}

}  // namespace
}  // namespace tenon

NB_MODULE(_core, module) {
  // A session in a global variable may outlive the interpreter, and that is no leak to report.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(tenon::translate_error);
  module.def("version", &tenon::version);
  tenon::bind_descriptions(module);
  tenon::bind_devices(module);
  tenon::bind_session(module);
}
