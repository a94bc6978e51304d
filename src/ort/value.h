#pragma once

// A value as C callers have it. That differs from a Tensor in two ways: strings are std::string
// objects, which callers may change, and elements of less than a byte are packed.

#include "ort/memory.h"
#include "ort/types.h"

namespace tenon::ort {

/// Copies of it share its elements.
struct Value {
  /// An optional is its content, or `is_optional` and nothing more.
  Wrapping wrapping{};
  /// Of the tensors inside, for a container.
  ElementType type = ElementType::undefined;

  // For a tensor.
  Shape shape{};
  void* data = nullptr;
  std::shared_ptr<void> owner{};
  MemoryInfo memory{};

  /// For a sequence or a map.
  Datum container{};

  bool is_tensor() const { return wrapping.is_plain(); }
  /// True if a kernel can use its memory as it is.
  bool is_bindable() const;
  bool is_on_host() const { return memory.location.device == DeviceKind::cpu; }
  size_t byte_size() const;
  /// Itself. It throws unless that is a tensor.
  const Value& as_tensor() const;
  /// Throws unless it is a tensor of strings.
  std::span<std::string> strings() const;
};

/// Its elements are unset, and its strings empty.
Value allocate_tensor(ElementType type, Shape shape, Allocator& allocator);

/// These share the elements where they can. A datum is on the host.
Datum datum_of(const Value& value);
DeviceTensor device_tensor_of(const Value& value);
Value value_of(const DeviceTensor& tensor);
Value value_of(const Tensor& tensor);
/// An empty container does not tell its type, so that is given.
Value value_of(const Datum& datum, ElementType type, Wrapping wrapping);

/// Between any two places. They must be tensors of one type and shape.
void copy_elements(const Value& source, const Value& target);

}  // namespace tenon::ort
