#pragma once

// Turns ordinary C++ functions into those of ONNX Runtime's table.
//
// A function that reports a status is written with references, throws its errors, and returns its
// result. The table's version of it takes pointers, checks them, catches every exception, and gives
// the result through a last parameter:
//
//     size_t count(const Session&)   becomes   Status* count(const Session*, size_t* out)

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "ort/status.h"

namespace tenon::ort {

struct Slot {
  /// As in slot_names.
  std::string_view name;
  Function function;
};
using Slots = std::vector<Slot>;

// Each file lists its functions.
Slots binding_slots();
Slots container_slots();
Slots custom_operator_slots();
Slots device_slots();
Slots environment_slots();
Slots kernel_slots();
Slots memory_slots();
Slots option_slots();
Slots provider_slots();
Slots run_slots();
Slots session_slots();
Slots status_slots();
Slots string_slots();
Slots tensor_slots();
Slots type_slots();

const ApiBase& api_base();

[[noreturn]] void reject_null();
/// Throws unless `index` is below `count`.
void require_index(size_t index, size_t count);

template <typename T>
T& required(T* pointer) {
  if (pointer == nullptr) {
    reject_null();
  }
  return *pointer;
}

/// An array of the caller's, which may be null if it is empty.
template <typename T>
std::span<T> listed(T* first, size_t count) {
  return {count == 0 ? first : &required(first), count};
}

/// How a parameter crosses from C.
template <typename T>
struct Parameter {
  using Foreign = T;
  static T from(T value) { return value; }
};

template <typename T>
struct Parameter<T&> {
  using Foreign = T*;
  static T& from(T* pointer) { return required(pointer); }
};

template <>
struct Parameter<std::string_view> {
  using Foreign = const char*;
  static std::string_view from(const char* text) { return &required(text); }
};

template <>
struct Parameter<const std::filesystem::path&> {
  using Foreign = const std::filesystem::path::value_type*;
  static std::filesystem::path from(Foreign text) { return &required(text); }
};

/// How a result crosses to C.
template <typename T>
struct Result {
  using Foreign = T;
  static T from(T value) { return value; }
};

template <typename T>
struct Result<std::unique_ptr<T>> {
  using Foreign = T*;
  static T* from(std::unique_ptr<T> object) { return object.release(); }
};

/// A named function as a type. As with a lambda's, unary plus gives the function.
template <auto function>
struct Named {
  auto operator+() const { return function; }
};

template <typename Callable, typename Pointer = decltype(+Callable())>
struct Guard;

template <typename Callable, typename Returned, typename... Taken>
struct Guard<Callable, Returned (*)(Taken...)> {
  static Status* call(typename Parameter<Taken>::Foreign... arguments,
                      typename Result<Returned>::Foreign* out) noexcept {
    try {
      auto& target = required(out);
      target = Result<Returned>::from((+Callable())(Parameter<Taken>::from(arguments)...));
      return nullptr;
    } catch (...) {
      return status_of_exception();
    }
  }
};

template <typename Callable, typename... Taken>
struct Guard<Callable, void (*)(Taken...)> {
  static Status* call(typename Parameter<Taken>::Foreign... arguments) noexcept {
    try {
      (+Callable())(Parameter<Taken>::from(arguments)...);
      return nullptr;
    } catch (...) {
      return status_of_exception();
    }
  }
};

/// A function that C calls as it is.
template <typename Returned, typename... Taken>
Slot plain(std::string_view name, Returned (*function)(Taken...)) {
  return {name, reinterpret_cast<Function>(function)};
}

/// A function that reports a status, from a named function or from a lambda without captures.
template <auto function>
Slot checked(std::string_view name) {
  return plain(name, Guard<Named<function>>::call);
}

template <typename Lambda>
Slot checked(std::string_view name, Lambda /*lambda*/) {
  return plain(name, Guard<Lambda>::call);
}

/// A function that deletes its argument.
template <typename T>
Slot releases(std::string_view name) {
  return plain(name, +[](T* object) { delete object; });
}

/// A function that tunes ONNX Runtime's own machinery. It reads no argument, and succeeds.
Slot accepted(std::string_view name);

template <typename T>
std::unique_ptr<T> owned(T object) {
  return std::make_unique<T>(std::move(object));
}

}  // namespace tenon::ort
