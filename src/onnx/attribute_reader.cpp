#include "onnx/attribute_reader.h"

#include "base/elements.h"
#include "base/shape.h"
#include "onnx/value_info.h"
#include "onnx/wire.h"
#include "ops/core/pieces.h"

namespace tenon::onnx {
namespace {

/// AttributeProto.AttributeType, for the lists of tensors, which may be empty.
constexpr int64_t tensors_kind = 9;
constexpr int64_t sparse_tensors_kind = 12;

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

}  // namespace

Tensor read_sparse_tensor(TensorReader& reader, std::string_view bytes) {
  Shape shape;
  for (Message message = open_message(bytes); message.next(sparse_field::dims);) {
    append_numbers(message, shape);
  }
  if (std::ssize(shape) > max_rank) {
    fail(ErrorCode::invalid_graph, "it has more than {} axes", max_rank);
  }
  const Tensor values = reader.read_tensor(find_bytes(bytes, sparse_field::values));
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
  std::vector<Tensor> tensors;
  int64_t kind = 0;
  for (Message message = open_message(bytes); message.next();) {
    switch (message.tag()) {
      case attribute_field::type_proto:
        return std::any(declared_fact(read_type(read_bytes(message))));
      case attribute_field::sparse_tensor:
        return read_sparse_tensor(reader, read_bytes(message));
      case attribute_field::tensors:
        tensors.push_back(reader.read_tensor(read_bytes(message)).clone());
        break;
      case attribute_field::sparse_tensors:
        tensors.push_back(read_sparse_tensor(reader, read_bytes(message)));
        break;
      case attribute_field::type:
        kind = read_number<int64_t>(message);
        break;
      default:
        message.skip();
    }
  }
  if (!tensors.empty() || kind == tensors_kind || kind == sparse_tensors_kind) {
    return std::any(std::move(tensors));
  }
  return reader.read_attribute(bytes).second;
}

}  // namespace tenon::onnx
