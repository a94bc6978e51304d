// Making tensors, and asking any value what it is.

#include "base/shape.h"
#include "ort/environment.h"
#include "ort/slot.h"
#include "ort/value.h"

namespace tenon::ort {
namespace {

Value described(const int64_t* sizes, size_t rank, TypeNumber number) {
  const std::span<const int64_t> shape = listed(sizes, rank);
  Value value{.type = element_type_from(number), .shape = {shape.begin(), shape.end()}};
  if (value.type == ElementType::undefined ||
      std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    fail(ErrorCode::invalid_argument,
         "a tensor needs an element type, and sizes that are not negative");
  }
  return value;
}

std::unique_ptr<Value> make_tensor(Allocator& allocator, const int64_t* sizes, size_t rank,
                                   TypeNumber type) {
  Value value = described(sizes, rank, type);
  return owned(allocate_tensor(value.type, std::move(value.shape), allocator));
}

std::unique_ptr<Value> wrap_memory(const MemoryInfo& memory, void* data, size_t bytes,
                                   const int64_t* sizes, size_t rank, TypeNumber type) {
  Value value = described(sizes, rank, type);
  if (value.type == ElementType::string) {
    fail(ErrorCode::invalid_argument, "a tensor of strings cannot use the caller's memory");
  }
  const size_t given = data == nullptr ? 0 : bytes;
  if (given < value.byte_size()) {
    fail(ErrorCode::invalid_argument, "the tensor needs {} bytes, and is given {}",
         value.byte_size(), given);
  }
  value.data = data;
  value.memory = memory.usable();
  return owned(std::move(value));
}

std::unique_ptr<Value> adopt_memory(Allocator& deleter, void* data, size_t bytes,
                                    const int64_t* sizes, size_t rank, TypeNumber type) {
  std::unique_ptr<Value> value =
      wrap_memory(required(deleter.info(&deleter)), data, bytes, sizes, rank, type);
  value->owner = freed_by(deleter, data);
  return value;
}

void* element_at(const Value& value, const int64_t* position, size_t rank) {
  if (!value.is_bindable() || rank != value.shape.size()) {
    fail(ErrorCode::invalid_argument,
         "an element has an address only in a tensor of whole bytes, and needs an index for each "
         "axis");
  }
  int64_t offset = 0;
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t index = listed(position, rank)[axis];
    require_index(index, value.shape[axis]);
    offset = offset * value.shape[axis] + index;
  }
  return static_cast<std::byte*>(value.data) + offset * width_of(value.type);
}

std::unique_ptr<ValueInfo> type_of_tensor(const Value& value) {
  return owned(ValueInfo{"", value.as_tensor().type, axes_of(value.shape)});
}

/// Null for an empty optional.
std::unique_ptr<ValueInfo> type_of(const Value& value) {
  if (value.wrapping.is_optional) {
    return nullptr;
  }
  return value.is_tensor() ? type_of_tensor(value)
                           : owned(ValueInfo{"", value.type, {}, value.wrapping});
}

/// An empty optional gives the kind of what it could hold.
ValueKind kind_of_value(const Value& value) {
  return kind_of({value.wrapping.container});
}

size_t type_and_shape(const Value& value, TypeNumber& type, const int64_t*& sizes) {
  type = number_of(value.as_tensor().type);
  sizes = value.shape.empty() ? nullptr : value.shape.data();
  return value.shape.size();
}

size_t count_bytes(const Value& value) {
  if (value.as_tensor().type == ElementType::string) {
    fail(ErrorCode::invalid_argument, "a tensor of strings has no size in bytes");
  }
  return value.byte_size();
}

void* data_of(const Value& value) {
  return value.as_tensor().data;
}

void copy_tensors(const Environment& /*environment*/, const Value* const* sources,
                  Value* const* targets, void* /*stream*/, size_t count) {
  for (size_t index = 0; index < count; ++index) {
    copy_elements(required(listed(sources, count)[index]), required(listed(targets, count)[index]));
  }
}

}  // namespace

Slots tensor_slots() {
  return {
      checked<make_tensor>("CreateTensorAsOrtValue"),
      checked<wrap_memory>("CreateTensorWithDataAsOrtValue"),
      checked<adopt_memory>("CreateTensorWithDataAndDeleterAsOrtValue"),
      releases<Value>("ReleaseValue"),
      checked("IsTensor",
              [](const Value& value) { return int{kind_of_value(value) == ValueKind::tensor}; }),
      checked("IsSparseTensor", [](const Value&) { return 0; }),
      checked("HasValue", [](const Value& value) { return int{!value.wrapping.is_optional}; }),
      checked<kind_of_value>("GetValueType"),
      checked<type_of>("GetTypeInfo"),
      checked<type_of_tensor>("GetTensorTypeAndShape"),
      checked<type_and_shape>("GetTensorElementTypeAndShapeDataReference"),
      checked<count_bytes>("GetTensorSizeInBytes"),
      checked("GetTensorMemoryInfo", [](const Value& value) { return &value.as_tensor().memory; }),
      checked<data_of>("GetTensorData"),
      checked<data_of>("GetTensorMutableData"),
      checked<element_at>("TensorAt"),
      checked<copy_tensors>("CopyTensors"),
  };
}

}  // namespace tenon::ort
