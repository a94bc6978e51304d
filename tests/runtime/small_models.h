#pragma once

// ONNX models, written field by field.

#include <tenon/tenon.h>

#include <protozero/pbf_writer.hpp>
#include <string>

namespace tenon {

/// A protobuf message of one field.
inline std::string field(int number, const std::string& bytes) {
  std::string message;
  protozero::pbf_writer(message).add_string(number, bytes);
  return message;
}

inline std::string field(int number, int value) {
  std::string message;
  protozero::pbf_writer(message).add_int32(number, value);
  return message;
}

/// An ONNX model that negates its input "v0", float32[length], this many times.
inline std::string negations(int count) {
  const auto name = [](int index) { return "v" + std::to_string(index); };
  const std::string type = field(2, field(1, field(1, 1) + field(2, field(1, field(2, "length")))));
  std::string graph = field(11, field(1, name(0)) + type) + field(12, field(1, name(count)) + type);
  for (int index = 0; index < count; ++index) {
    graph += field(1, field(1, name(index)) + field(2, name(index + 1)) + field(4, "Neg"));
  }
  return field(1, 10) + field(7, graph) + field(8, field(2, 20));
}

inline Session load(const std::string& model, const SessionOptions& options = {}) {
  return Session::from_bytes(std::as_bytes(std::span(model)), options);
}

}  // namespace tenon
