// DeviceTensor and Binding. OrtValue and IOBinding are built on them in Python.

#include "binding.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <tenon/tenon.h>

#include <array>
#include <bit>

#include "onnxruntime.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tenon {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr auto dlpack_codes = std::to_array<std::pair<ElementType, Code>>({
    {ElementType::float16, Code::Float},
    {ElementType::float32, Code::Float},
    {ElementType::float64, Code::Float},
    {ElementType::bfloat16, Code::Bfloat},
    {ElementType::int8, Code::Int},
    {ElementType::int16, Code::Int},
    {ElementType::int32, Code::Int},
    {ElementType::int64, Code::Int},
    {ElementType::uint8, Code::UInt},
    {ElementType::uint16, Code::UInt},
    {ElementType::uint32, Code::UInt},
    {ElementType::uint64, Code::UInt},
    {ElementType::complex64, Code::Complex},
    {ElementType::complex128, Code::Complex},
    {ElementType::boolean, Code::Bool},
    {ElementType::float8e4m3fn, Code::Float8_E4M3FN},
    {ElementType::float8e4m3fnuz, Code::Float8_E4M3FNUZ},
    {ElementType::float8e5m2, Code::Float8_E5M2},
    {ElementType::float8e5m2fnuz, Code::Float8_E5M2FNUZ},
    {ElementType::float8e8m0, Code::Float8_E8M0FNU},
});

/// The start of DLManagedTensorVersioned, which no version of DLPack may change.
struct VersionedHeader {
  std::uint32_t major;
  std::uint32_t minor;
  void* context;
  void (*deleter)(VersionedHeader*);
  std::uint64_t flags;
};

/// Null for a capsule from before DLPack 1.0, and for anything else.
VersionedHeader* header_of(nb::handle capsule) {
  constexpr const char* name = "dltensor_versioned";
  return PyCapsule_IsValid(capsule.ptr(), name) == 0
             ? nullptr
             : static_cast<VersionedHeader*>(PyCapsule_GetPointer(capsule.ptr(), name));
}

std::uint64_t dlpack_flags(nb::handle capsule) {
  const VersionedHeader* header = header_of(capsule);
  return header == nullptr ? 0 : header->flags;
}

/// False if the capsule has no room for flags.
bool set_dlpack_flags(nb::handle capsule, std::uint64_t flags) {
  VersionedHeader* header = header_of(capsule);
  if (header != nullptr) {
    header->flags = flags;
  }
  return header != nullptr;
}

nb::dlpack::dtype dlpack_type(ElementType type, Code code) {
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(type)), 1};
}

DeviceTensor from_dlpack(nb::handle capsule) {
  if (const VersionedHeader* header = header_of(capsule); header != nullptr && header->major != 1) {
    throw Error(
        ErrorCode::not_implemented,
        "a DLPack tensor has version " + std::to_string(header->major) + ", and Tenon reads 1");
  }
  const auto array = std::make_shared<nb::ndarray<nb::ro, nb::c_contig>>();
  if (!nb::try_cast(capsule, *array, false)) {
    throw Error(ErrorCode::invalid_argument,
                "a DLPack tensor must be contiguous and row-major, and not yet consumed");
  }
  const bool is_on_gpu = array->device_type() == nb::device::cuda::value ||
                         array->device_type() == nb::device::cuda_managed::value;
  const bool is_on_host = array->device_type() == nb::device::cpu::value ||
                          array->device_type() == nb::device::cuda_host::value;
  for (const auto& [type, code] : dlpack_codes) {
    if ((is_on_gpu || is_on_host) && array->dtype() == dlpack_type(type, code)) {
      return DeviceTensor::borrow(
          type, Shape(array->shape_ptr(), array->shape_ptr() + array->ndim()),
          const_cast<void*>(array->data()),
          {is_on_gpu ? DeviceKind::cuda : DeviceKind::cpu, array->device_id()}, array);
    }
  }
  throw Error(ErrorCode::not_implemented,
              "a DLPack tensor has a type or a device that is not supported");
}

/// `owner` keeps the memory alive.
nb::object to_dlpack(const DeviceTensor& tensor, nb::handle owner) {
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const Location location = tensor.location();
  const int device =
      location.device == DeviceKind::cuda ? nb::device::cuda::value : nb::device::cpu::value;
  for (const auto& [type, code] : dlpack_codes) {
    if (type == tensor.type()) {
      return nb::ndarray<nb::array_api>(tensor.data(), shape.size(), shape.data(), owner, nullptr,
                                        dlpack_type(type, code), device, location.device_id)
          .cast();
    }
  }
  throw Error(ErrorCode::not_implemented,
              std::string(name_of(tensor.type())) + " cannot be shared by DLPack");
}

}  // namespace

void* pointer_from(std::uintptr_t address) {
  return std::bit_cast<void*>(address);
}

void bind_binding(nb::module_& module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Location>(module, "Location")
      .def(nb::init<DeviceKind, int>(), "device"_a, "device_id"_a)
      .def_ro("device", &Location::device)
      .def_ro("device_id", &Location::device_id);
  module.def("synchronize_device", &synchronize_device, "location"_a, Unlocked());

  module.def("dlpack_flags", dlpack_flags, "capsule"_a);
  module.def("set_dlpack_flags", set_dlpack_flags, "capsule"_a, "flags"_a);

  const auto borrow = [](ElementType type, const Shape& shape, std::uintptr_t address,
                         Location location) {
    return DeviceTensor::borrow(type, shape, pointer_from(address), location);
  };
  nb::class_<DeviceTensor>(module, "DeviceTensor")
      .def(nb::init<ElementType, Shape, Location>(), "type"_a, "shape"_a, "location"_a)
      .def_static("borrow", borrow, "type"_a, "shape"_a, "address"_a, "location"_a)
      .def_static("from_dlpack", from_dlpack, "capsule"_a)
      .def("to_dlpack", to_dlpack, "owner"_a)
      .def("type", &DeviceTensor::type)
      .def("shape", &DeviceTensor::shape)
      .def("byte_size", &DeviceTensor::byte_size)
      .def("location", &DeviceTensor::location)
      .def("address",
           [](const DeviceTensor& tensor) {
             return reinterpret_cast<std::uintptr_t>(tensor.data());
           })
      .def("copy_from", &DeviceTensor::copy_from, "source"_a, Unlocked());

  using Name = const std::string&;
  nb::class_<Binding>(module, "Binding")
      .def(nb::init<Session>(), "session"_a)
      .def("bind_input", &Binding::bind_input, "name"_a, "tensor"_a)
      .def("bind_output", nb::overload_cast<Name, const DeviceTensor&>(&Binding::bind_output),
           "name"_a, "target"_a)
      .def("bind_output", nb::overload_cast<Name, Location>(&Binding::bind_output), "name"_a,
           "target"_a)
      .def("clear_inputs", &Binding::clear_inputs)
      .def("clear_outputs", &Binding::clear_outputs)
      .def(
          "run",
          [](Binding& binding, const StopFlag* stop, ort::Trace* trace) {
            binding.run(run_options(stop, trace));
          },
          "stop"_a = nb::none(), "trace"_a = nb::none(), Unlocked())
      .def(
          "start",
          [](Binding& binding, const StopFlag* stop, ort::Trace* trace) {
            binding.start(run_options(stop, trace));
          },
          "stop"_a = nb::none(), "trace"_a = nb::none(), Unlocked())
      .def("synchronize", &Binding::synchronize, Unlocked())
      .def("outputs", &Binding::outputs, nb::rv_policy::copy);
}

}  // namespace tenon
