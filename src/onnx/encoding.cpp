#include "onnx/encoding.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>

#include "base/numeric/packed_bits.h"
#include "onnx/wire.h"

namespace tenon::onnx {

Encoding::Encoding(std::string_view message, std::initializer_list<int> left_out) {
  Message reader = open_message(message);
  for (size_t start = 0; reader.next();) {
    const bool is_kept = std::ranges::count(left_out, static_cast<int>(reader.tag())) == 0;
    reader.skip();
    const size_t end = message.size() - reader.length();
    if (is_kept) {
      append(message.substr(start, end - start));
    }
    start = end;
  }
}

void Encoding::append(std::string_view bytes) {
  if (parts_.empty() || !std::holds_alternative<std::string>(parts_.back())) {
    parts_.emplace_back();
  }
  std::get<std::string>(parts_.back()) += bytes;
  size_ += std::ssize(bytes);
}

void Encoding::append_varint(std::uint64_t number) {
  std::string bytes;
  protozero::add_varint_to_buffer(&bytes, number);
  append(bytes);
}

void Encoding::append_header(int field, int64_t length) {
  append_varint(field << 3 | static_cast<int>(WireType::length_delimited));
  append_varint(length);
}

void Encoding::add_number(int field, int64_t number) {
  append_varint(field << 3 | static_cast<int>(WireType::varint));
  append_varint(number);
}

void Encoding::add_float(int field, float number) {
  std::string bytes;
  protozero::pbf_writer(bytes).add_float(field, number);
  append(bytes);
}

void Encoding::add_bytes(int field, std::string_view bytes) {
  append_header(field, std::ssize(bytes));
  append(bytes);
}

void Encoding::add_message(int field, Encoding message) {
  append_header(field, message.size_);
  for (Part& part : message.parts_) {
    if (auto* weight = std::get_if<Weight>(&part)) {
      size_ += weight->byte_size();
      parts_.push_back(std::move(part));
    } else {
      append(std::get<std::string>(part));
    }
  }
}

void Encoding::add_elements(int field, Weight weight) {
  append_header(field, weight.byte_size());
  size_ += weight.byte_size();
  parts_.emplace_back(std::move(weight));
}

std::string Encoding::text() const {
  std::string whole;
  for (const Part& part : parts_) {
    if (const auto* weight = std::get_if<Weight>(&part)) {
      stream_raw_data(*weight, [&](std::string_view bytes) { whole += bytes; });
    } else {
      whole += std::get<std::string>(part);
    }
  }
  return whole;
}

void stream_raw_data(const Weight& weight, FunctionRef<void(std::string_view)> sink) {
  BitPacker packer;
  weight.stream([&](const Tensor& piece) {
    if (bits_of(weight.type) < 8) {
      sink(packer.add(piece));
    } else {
      sink({static_cast<const char*>(piece.data()), piece.byte_size()});
    }
  });
  sink(packer.finish());
}

}  // namespace tenon::onnx
