#pragma once

// Reading protobuf fields safely. protozero only asserts that a field has the wire type that it is
// read as, so these check it first.

#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/types.h"
#include "onnx/fields.h"

namespace tenon::onnx {

using Message = protozero::pbf_reader;
using WireType = protozero::pbf_wire_type;

inline Message open_message(std::string_view bytes) {
  return Message(bytes.data(), bytes.size());
}

inline void expect_wire_type(const Message& message, WireType type) {
  if (message.wire_type() != type) {
    fail(ErrorCode::damaged_file, "field {} has the wrong encoding", message.tag());
  }
}

/// A string, bytes or a nested message. The result points into the file.
inline std::string_view read_bytes(Message& message) {
  expect_wire_type(message, WireType::length_delimited);
  const protozero::data_view view = message.get_view();
  return {view.data(), view.size()};
}

/// int64_t (for any varint), float or double.
template <typename T>
T read_number(Message& message) {
  if constexpr (std::is_same_v<T, float>) {
    expect_wire_type(message, WireType::fixed32);
    return message.get_float();
  } else if constexpr (std::is_same_v<T, double>) {
    expect_wire_type(message, WireType::fixed64);
    return message.get_double();
  } else {
    expect_wire_type(message, WireType::varint);
    return message.get_int64();
  }
}

/// A repeated field may come packed or one element at a time, and even as both.
template <typename T>
void append_numbers(Message& message, std::vector<T>& values) {
  const auto append_all = [&](auto packed) {
    for (const T value : packed) {
      values.push_back(value);
    }
  };
  if (message.wire_type() != WireType::length_delimited) {
    values.push_back(read_number<T>(message));
  } else if constexpr (std::is_same_v<T, float>) {
    append_all(message.get_packed_float());
  } else if constexpr (std::is_same_v<T, double>) {
    append_all(message.get_packed_double());
  } else {
    // The one kind of damage that plain_form() does not look for.
    try {
      append_all(message.get_packed_int64());
    } catch (const protozero::exception&) {
      fail(ErrorCode::damaged_file, "a number in a packed list does not end");
    }
  }
}

/// The last value of a field of one number; 0 if there is none.
template <typename T>
T find_number(std::string_view bytes, protozero::pbf_tag_type field) {
  T found = 0;
  for (Message message = open_message(bytes); message.next(field);) {
    found = read_number<T>(message);
  }
  return found;
}

/// The last value of a length-delimited field; empty if there is none.
inline std::string_view find_bytes(std::string_view bytes, protozero::pbf_tag_type field) {
  std::string_view found;
  for (Message message = open_message(bytes); message.next(field);) {
    found = read_bytes(message);
  }
  return found;
}

}  // namespace tenon::onnx
