#include "proto.h"

#include <protozero/pbf_writer.hpp>

#include "base/numeric/packed_bits.h"
#include "onnx/plain_form.h"
#include "onnx/wire.h"

namespace tenon::fuzz {
namespace {

using namespace onnx;

template <typename Real>
void append_reals(Message& message, const FieldRule& rule, Fields& fields) {
  std::vector<Real> values;
  append_numbers(message, values);
  for (const Real& value : values) {
    fields.push_back(
        {rule.number, rule.content, 0, {reinterpret_cast<const char*>(&value), sizeof value}});
  }
}

Fields decode_plain(std::string_view bytes, Content content) {
  Fields fields;
  for (Message message = open_message(bytes); message.next();) {
    const FieldRule* rule = find_rule(content, message.tag());
    if (rule == nullptr) {
      message.skip();
    } else if (is_message(rule->content)) {
      fields.push_back(message_field(rule->number, decode_plain(read_bytes(message), rule->content),
                                     rule->content));
    } else if (rule->content == Content::bytes) {
      fields.push_back(text_field(rule->number, read_bytes(message)));
    } else if (rule->content == Content::float32) {
      append_reals<float>(message, *rule, fields);
    } else if (rule->content == Content::float64) {
      append_reals<double>(message, *rule, fields);
    } else {
      std::vector<int64_t> values;
      append_numbers(message, values);
      for (const int64_t value : values) {
        fields.push_back(number_field(rule->number, value));
      }
    }
  }
  return fields;
}

}  // namespace

Fields decode(std::string_view bytes, Content message) {
  const std::optional<std::string> plain = plain_form(bytes, message);
  return decode_plain(plain ? *plain : bytes, message);
}

std::string encode(const Fields& fields) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const Field& field : fields) {
    if (field.content == Content::varint) {
      writer.add_int64(field.number, field.integer);
    } else if (field.content == Content::float32 || field.content == Content::float64) {
      const WireType wire = field.bytes.size() == 4 ? WireType::fixed32 : WireType::fixed64;
      protozero::add_varint_to_buffer(&bytes, field.number << 3 | static_cast<int>(wire));
      bytes += field.bytes;
    } else {
      writer.add_bytes(field.number,
                       is_message(field.content) ? encode(field.fields) : field.bytes);
    }
  }
  return bytes;
}

Field number_field(int number, int64_t value) {
  return {number, Content::varint, value};
}

Field float_field(int number, float value) {
  return {number, Content::float32, 0, {reinterpret_cast<const char*>(&value), sizeof value}};
}

Field text_field(int number, std::string_view text) {
  return {number, Content::bytes, 0, std::string(text)};
}

Field message_field(int number, Fields fields, Content content) {
  return {number, content, 0, "", std::move(fields)};
}

std::vector<Field*> find_all(Fields& fields, int number) {
  std::vector<Field*> found;
  for (Field& field : fields) {
    if (field.number == number) {
      found.push_back(&field);
    }
  }
  return found;
}

Field* find(Fields& fields, int number) {
  const std::vector<Field*> found = find_all(fields, number);
  return found.empty() ? nullptr : found.back();
}

std::string text_in(Fields& fields, int number) {
  const Field* field = find(fields, number);
  return field == nullptr ? "" : field->bytes;
}

void remove(Fields& fields, int number) {
  std::erase_if(fields, [&](const Field& field) { return field.number == number; });
}

Fields tensor_fields(std::string_view name, const Tensor& tensor) {
  Fields fields = {text_field(tensor_field::name, name),
                   number_field(tensor_field::data_type, static_cast<int64_t>(tensor.type()))};
  for (const int64_t size : tensor.shape()) {
    fields.push_back(number_field(tensor_field::dims, size));
  }
  if (tensor.type() == ElementType::string) {
    for (const std::string_view text : tensor.strings()) {
      fields.push_back(text_field(tensor_field::string_data, text));
    }
  } else if (bits_of(tensor.type()) < 8) {
    fields.push_back(text_field(tensor_field::raw_data, pack_bits(tensor)));
  } else {
    fields.push_back(text_field(tensor_field::raw_data,
                                {static_cast<const char*>(tensor.data()), tensor.byte_size()}));
  }
  return fields;
}

Fields declaration_fields(std::string_view name, ElementType type,
                          const std::optional<Shape>& shape) {
  using namespace value_field;
  Fields tensor = {number_field(elem_type, static_cast<int64_t>(type))};
  if (shape) {
    Fields axes;
    for (const int64_t size : *shape) {
      axes.push_back(message_field(dim, {number_field(dim_value, size)}));
    }
    tensor.push_back(message_field(value_field::shape, axes));
  }
  return {text_field(value_field::name, name),
          message_field(value_field::type, {message_field(tensor_type, tensor)})};
}

}  // namespace tenon::fuzz
