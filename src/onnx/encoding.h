#pragma once

#include <initializer_list>
#include <string>
#include <variant>
#include <vector>

#include "onnx/weight.h"

namespace tenon::onnx {

/// A protobuf message that is being written. It knows its size without reading its weights.
class Encoding {
 public:
  using Part = std::variant<std::string, Weight>;

  Encoding() = default;
  /// Starts with the fields of an encoded message, other than those listed.
  Encoding(std::string_view message, std::initializer_list<int> left_out);

  void add_number(int field, int64_t number);
  void add_float(int field, float number);
  void add_bytes(int field, std::string_view bytes);
  void add_message(int field, Encoding message);
  /// The elements, as raw data.
  void add_elements(int field, Weight weight);

  int64_t size() const { return size_; }
  const std::vector<Part>& parts() const { return parts_; }
  /// The whole message, with its weights read.
  std::string text() const;

 private:
  void append(std::string_view bytes);
  void append_varint(std::uint64_t number);
  void append_header(int field, int64_t length);

  std::vector<Part> parts_;
  int64_t size_ = 0;
};

/// Gives a weight's raw data, in which elements of less than a byte are packed, piece by piece.
void stream_raw_data(const Weight& weight, FunctionRef<void(std::string_view)> sink);

}  // namespace tenon::onnx
