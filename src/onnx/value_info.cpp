#include "onnx/value_info.h"

#include "base/shape.h"
#include "onnx/messages.h"
#include "onnx/wire.h"

namespace tenon::onnx {
namespace {

std::vector<Axis> parse_shape(std::string_view bytes) {
  std::vector<Axis> axes;
  for (Message shape = open_message(bytes); shape.next(value_field::dim);) {
    if (std::ssize(axes) == max_rank) {
      fail(ErrorCode::invalid_graph, "it has more than {} axes", max_rank);
    }
    const std::string_view dim = read_bytes(shape);
    Axis axis{.size = {},
              .name = std::string(checked_text(find_bytes(dim, value_field::dim_param))),
              .denotation = std::string(find_bytes(dim, value_field::dim_denotation))};
    for (Message message = open_message(dim); message.next(value_field::dim_value);) {
      // Some exporters write -1 for a free axis.
      const auto size = read_number<int64_t>(message);
      axis.size = size < 0 ? std::nullopt : std::optional(size);
    }
    axes.push_back(std::move(axis));
  }
  return axes;
}

bool has_field(std::string_view bytes, int field) {
  return open_message(bytes).next(field);
}

/// Takes the optional, the sequence and the map off a TypeProto, in that order.
Wrapping unwrap(std::string_view& type) {
  using enum Wrapping::Container;
  Wrapping wrapping;
  if (has_field(type, value_field::optional_type)) {
    wrapping.is_optional = true;
    type = find_bytes(find_bytes(type, value_field::optional_type), value_field::elem_type);
  }
  if (has_field(type, value_field::sequence_type)) {
    wrapping.container = sequence;
    type = find_bytes(find_bytes(type, value_field::sequence_type), value_field::elem_type);
  }
  if (has_field(type, value_field::map_type)) {
    const std::string_view entries = find_bytes(type, value_field::map_type);
    wrapping.container = wrapping.container == sequence ? sequence_of_maps : map;
    wrapping.key_type =
        element_type_from_onnx(find_number<int64_t>(entries, value_field::key_type));
    type = find_bytes(entries, value_field::value_type);
  }
  return wrapping;
}

}  // namespace

ValueInfoMessage parse_value_info(std::string_view bytes) {
  return {checked_text(find_bytes(bytes, value_field::name)), find_bytes(bytes, value_field::type),
          bytes};
}

ValueInfo read_type(std::string_view bytes) {
  ValueInfo info;
  info.denotation = find_bytes(bytes, value_field::type_denotation);
  info.wrapping = unwrap(bytes);
  info.is_sparse = has_field(bytes, value_field::sparse_tensor_type);
  if (has_field(bytes, value_field::opaque_type)) {
    fail(ErrorCode::not_implemented, "values of opaque types are not supported");
  }
  if (!unwrap(bytes).is_plain()) {
    fail(ErrorCode::not_implemented, "containers that are nested in this way are not supported");
  }
  const std::string_view tensor = find_bytes(
      bytes, info.is_sparse ? value_field::sparse_tensor_type : value_field::tensor_type);
  if (const int64_t number = find_number<int64_t>(tensor, value_field::elem_type); number != 0) {
    info.type = element_type_from_onnx(number);
  }
  if (has_field(tensor, value_field::shape)) {
    info.shape = parse_shape(find_bytes(tensor, value_field::shape));
  }
  return info;
}

Fact declared_fact(const ValueInfo& info, std::optional<size_t> input) {
  Fact fact{.type = info.type, .wrapping = info.wrapping};
  if (!info.shape || !info.wrapping.is_plain()) {
    return fact;
  }
  Dims& dims = fact.shape.emplace();
  for (const Axis& axis : *info.shape) {
    if (axis.size) {
      dims.emplace_back(*axis.size);
    } else {
      dims.push_back(input ? Dim::of_input({*input, dims.size()}, axis.name) : Dim::unknown_size());
    }
  }
  return fact;
}

}  // namespace tenon::onnx
