#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <array>

namespace nb = nanobind;

namespace tenon {
namespace {

int number_of(ElementType type) {
  // In the order of ElementType.
  static constexpr std::array<int, 16> numbers = {
      NPY_NOTYPE, NPY_FLOAT32, NPY_UINT8,     NPY_INT8,      NPY_UINT16,  NPY_INT16,
      NPY_INT32,  NPY_INT64,   NPY_NOTYPE,    NPY_BOOL,      NPY_FLOAT16, NPY_FLOAT64,
      NPY_UINT32, NPY_UINT64,  NPY_COMPLEX64, NPY_COMPLEX128};
  if (type < ElementType::bfloat16) {
    return numbers[static_cast<size_t>(type)];
  }
  return size_of(type) == 2 ? NPY_UINT16 : NPY_UINT8;
}

void delete_tensor(PyObject* capsule) {
  delete static_cast<Tensor*>(PyCapsule_GetPointer(capsule, nullptr));
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) {
    throw nb::python_error();
  }
}

bool is_numpy_type(ElementType type) {
  return type < ElementType::bfloat16 && number_of(type) != NPY_NOTYPE;
}

std::optional<Tensor> view_array(nb::handle object, ElementType type) {
  if (!PyArray_Check(object.ptr())) {
    return std::nullopt;
  }
  auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
  // C has two names for some integers, and so has NumPy.
  const int number = PyArray_TYPE(array);
  const bool has_type =
      number == number_of(type) ||
      (PyArray_ISINTEGER(array) && PyArray_EquivTypenums(number, number_of(type)) != 0);
  const bool is_readable = PyArray_ISCARRAY_RO(array);
  if (!has_type || !is_readable) {
    return std::nullopt;
  }
  const npy_intp* sizes = PyArray_DIMS(array);
  return Tensor::borrow(type, Shape(sizes, sizes + PyArray_NDIM(array)), PyArray_DATA(array));
}

nb::object make_array(Tensor tensor) {
  std::array<npy_intp, NPY_MAXDIMS> sizes;
  const int rank = static_cast<int>(std::min(tensor.shape().size(), sizes.size()));
  std::copy_n(tensor.shape().begin(), rank, sizes.begin());
  nb::object array = nb::steal(
      PyArray_SimpleNewFromData(rank, sizes.data(), number_of(tensor.type()), tensor.data()));
  if (!array.is_valid()) {
    throw nb::python_error();
  }
  auto held = std::make_unique<Tensor>(std::move(tensor));
  PyObject* owner = PyCapsule_New(held.get(), nullptr, delete_tensor);
  if (owner == nullptr) {
    throw nb::python_error();
  }
  std::ignore = held.release();
  if (PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), owner) < 0) {
    throw nb::python_error();
  }
  return array;
}

}  // namespace tenon
