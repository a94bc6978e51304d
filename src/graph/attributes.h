#pragma once

#include <any>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/types.h"
#include "tenon/tensor.h"

namespace tenon {

using Integers = std::vector<int64_t>;

/// `std::any` holds what rewrites attach to a node, and the rare kinds of onnx/attribute_reader.h.
using Attribute = std::variant<int64_t, float, std::string, Tensor, Integers, std::vector<float>,
                               std::vector<std::string>, std::any>;

/// A node's attributes. Reading one as the wrong kind, or a required one that is absent, throws.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries);

  bool has(std::string_view name) const { return find(name) != nullptr; }
  void set(std::string_view name, Attribute value);
  void erase(std::string_view name);

  template <typename T>
  const T& required(std::string_view name) const {
    const T* value = std::get_if<T>(find(name));
    if (value == nullptr) {
      reject(name);
    }
    return *value;
  }

  int64_t integer(std::string_view name, int64_t fallback) const;
  bool flag(std::string_view name, bool fallback = false) const;
  float real(std::string_view name, float fallback) const;
  std::string text(std::string_view name, const char* fallback) const;
  Integers integers(std::string_view name, Integers fallback = {}) const;

  /// What a rewrite attached under `name`, or null.
  template <typename T>
  const T* attached(std::string_view name) const {
    return std::any_cast<T>(std::get_if<std::any>(find(name)));
  }

  const std::vector<Entry>& entries() const { return entries_; }

 private:
  const Attribute* find(std::string_view name) const;
  [[noreturn]] void reject(std::string_view name) const;

  std::vector<Entry> entries_;
};

}  // namespace tenon
