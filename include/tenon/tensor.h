#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tenon/element_type.h"
#include "tenon/export.h"

namespace tenon {

using Shape = std::vector<std::int64_t>;

/// A row-major array in host memory. Copies of a Tensor share its elements; see clone().
class TENON_API Tensor {
 public:
  Tensor() = default;

  /// Allocates a tensor and leaves its elements unset. Strings start empty.
  Tensor(ElementType type, Shape shape);

  /// Copies `values`, which must hold as many elements as `shape` asks for.
  template <typename T>
  static Tensor from(Shape shape, const std::vector<T>& values) {
    Tensor tensor(element_type_of<T>(), std::move(shape));
    tensor.check_size(values.size());
    std::copy(values.begin(), values.end(), tensor.values<T>().begin());
    return tensor;
  }

  /// Copies the strings, which may hold any bytes. Each element is a std::string_view of text that
  /// the tensor owns.
  static Tensor from_strings(Shape shape, std::span<const std::string_view> strings);
  static Tensor from_strings(Shape shape, const std::vector<std::string>& strings);

  /// Wraps memory without copying it. The memory must outlive the tensor and its copies, unless
  /// `owner` keeps it alive.
  static Tensor borrow(ElementType type, Shape shape, void* data, std::shared_ptr<void> owner = {});

  /// A tensor with its own copy of the elements, and of the text of its strings.
  Tensor clone() const;

  ElementType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  std::int64_t size() const { return size_; }
  std::size_t byte_size() const { return static_cast<std::size_t>(size_) * size_of(type_); }
  void* data() { return data_; }
  const void* data() const { return data_; }

  /// The elements. Throws if T does not match type().
  template <typename T>
  std::span<T> values() {
    check_type(element_type_of<T>());
    return {static_cast<T*>(data_), static_cast<std::size_t>(size_)};
  }

  template <typename T>
  std::span<const T> values() const {
    check_type(element_type_of<T>());
    return {static_cast<const T*>(data_), static_cast<std::size_t>(size_)};
  }

  /// The elements of a tensor of strings. Throws for any other.
  std::span<const std::string_view> strings() const;

  /// Type and shape, as in "float32[1,128]".
  std::string description() const;

 private:
  void check_type(ElementType asked) const;
  void check_size(std::size_t count) const;

  ElementType type_ = ElementType::undefined;
  Shape shape_;
  std::int64_t size_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<void> owner_;
};

}  // namespace tenon
