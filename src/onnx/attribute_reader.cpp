#include "onnx/attribute_reader.h"

#include <bitset>

#include "base/numeric/elements.h"
#include "base/shape.h"
#include "base/text/text.h"
#include "onnx/value_info.h"
#include "onnx/wire.h"
#include "ops/framework/pieces.h"

namespace tenon::onnx {
namespace {

/// The row-major position of each value. The file has those, or a row of coordinates for each.
Integers positions_of(const Tensor& indices, int64_t count, const Shape& shape) {
  const bool is_flat = indices.shape() == Shape{count};
  const Shape limits = is_flat ? Shape{element_count(shape)} : shape;
  if (!is_integer(indices.type()) ||
      (!is_flat && indices.shape() != Shape{count, std::ssize(shape)})) {
    fail(ErrorCode::invalid_graph, "{} values of a sparse tensor {} cannot have the indices {}",
         count, to_string(shape), indices.description());
  }
  const Integers coordinates = elements_of<int64_t>(indices);
  Integers positions(count);
  for (size_t index = 0; index < coordinates.size(); ++index) {
    const int64_t limit = limits[index % limits.size()];
    if (coordinates[index] < 0 || coordinates[index] >= limit) {
      fail(ErrorCode::invalid_graph, "index {} is out of range for a sparse tensor {}",
           coordinates[index], to_string(shape));
    }
    int64_t& position = positions[index / limits.size()];
    position = position * limit + coordinates[index];
  }
  return positions;
}

/// The field that holds the value of each of AttributeProto's kinds.
constexpr auto value_fields = std::to_array<std::pair<AttributeKind, int>>({
    {AttributeKind::real, attribute_field::real},
    {AttributeKind::integer, attribute_field::integer},
    {AttributeKind::text, attribute_field::text},
    {AttributeKind::tensor, attribute_field::tensor},
    {AttributeKind::sparse_tensor, attribute_field::sparse_tensor},
    {AttributeKind::type, attribute_field::type_proto},
    {AttributeKind::reals, attribute_field::reals},
    {AttributeKind::integers, attribute_field::integers},
    {AttributeKind::texts, attribute_field::texts},
    {AttributeKind::tensors, attribute_field::tensors},
    {AttributeKind::sparse_tensors, attribute_field::sparse_tensors},
});

/// The kind says which field counts. A writer may leave that out if it is zero or empty, and may
/// write the others all the same. The oldest files state no kind. Returns 0 if nothing tells.
int find_value_field(std::string_view bytes) {
  int64_t stated = 0;
  std::bitset<field_number_limit> is_present;
  for (Message message = open_message(bytes); message.next();) {
    if (message.tag() == attribute_field::type) {
      stated = read_number<int64_t>(message);
      continue;
    }
    is_present[message.tag() < is_present.size() ? message.tag() : 0] = true;
    message.skip();
  }
  int named = 0;
  int found = 0;
  for (const auto& [kind, field] : value_fields) {
    named = static_cast<int64_t>(kind) == stated ? field : named;
    found = is_present[field] ? field : found;
  }
  return found == 0 || (named != 0 && is_present[named]) ? named : found;
}

template <typename T>
std::vector<T> numbers_in(std::string_view bytes, int field) {
  std::vector<T> numbers;
  for (Message message = open_message(bytes); message.next(field);) {
    append_numbers(message, numbers);
  }
  return numbers;
}

template <typename Read>
auto read_each(std::string_view bytes, int field, Read read) {
  std::vector<decltype(read(bytes))> values;
  for (Message message = open_message(bytes); message.next(field);) {
    values.push_back(read(read_bytes(message)));
  }
  return values;
}

}  // namespace

Tensor read_sparse_tensor(TensorReader& reader, std::string_view bytes) {
  const Shape shape = numbers_in<int64_t>(bytes, sparse_field::dims);
  if (std::ssize(shape) > max_rank) {
    fail(ErrorCode::invalid_graph, "it has more than {} axes", max_rank);
  }
  const Tensor values = reader.read_tensor(find_bytes(bytes, sparse_field::values));
  reader.note_sparse_tensor(static_cast<int64_t>(values.byte_size() + bytes.size()),
                            checked_multiply(element_count(shape), width_of(values.type())));
  Tensor dense = zeros(values.type(), shape);
  if (values.size() == 0) {
    return dense;
  }
  const Tensor indices = reader.read_tensor(find_bytes(bytes, sparse_field::indices));
  int64_t index = 0;
  for (const int64_t position : positions_of(indices, values.size(), shape)) {
    copy_elements(values, index++, dense, position, 1);
  }
  return with_own_text(dense);
}

Attribute read_attribute(TensorReader& reader, std::string_view bytes) {
  const auto read_tensor = [&](std::string_view item) { return reader.read_tensor(item).clone(); };
  const auto read_sparse = [&](std::string_view item) { return read_sparse_tensor(reader, item); };
  switch (const int field = find_value_field(bytes)) {
    case attribute_field::real:
      return find_number<float>(bytes, field);
    case attribute_field::integer:
      return find_number<int64_t>(bytes, field);
    case attribute_field::text:
      return std::string(find_bytes(bytes, field));
    case attribute_field::tensor:
      return reader.read_tensor(find_bytes(bytes, field));
    case attribute_field::sparse_tensor:
      return read_sparse(find_bytes(bytes, field));
    case attribute_field::type_proto:
      return std::any(declared_fact(read_type(find_bytes(bytes, field))));
    case attribute_field::reals:
      return numbers_in<float>(bytes, field);
    case attribute_field::integers:
      return numbers_in<int64_t>(bytes, field);
    case attribute_field::texts:
      return read_each(bytes, field, [](std::string_view text) { return std::string(text); });
    case attribute_field::tensors:
      return std::any(read_each(bytes, field, read_tensor));
    case attribute_field::sparse_tensors:
      return std::any(read_each(bytes, field, read_sparse));
    default:
      fail(ErrorCode::not_implemented, "attribute {} is of a kind that is not supported",
           in_quotes(find_bytes(bytes, attribute_field::name)));
  }
}

}  // namespace tenon::onnx
