// Sequences and maps. What goes in or comes out is copied, so nothing changes one once it is made.

#include "ort/slot.h"
#include "ort/value.h"

namespace tenon::ort {
namespace {

using Container = Wrapping::Container;

size_t count_parts(const Value& value) {
  return value.container.kind() == Datum::Kind::map ? 2 : value.container.items().size();
}

/// A map's parts are its keys and its values.
std::unique_ptr<Value> part_of(const Value& value, int index, Allocator* /*allocator*/) {
  require_index(index, count_parts(value));
  const Datum& whole = value.container;
  if (whole.kind() == Datum::Kind::map) {
    return owned(value_of((index == 0 ? whole.keys() : whole.values()).clone()));
  }
  const Datum& item = whole.items()[index];
  if (item.kind() == Datum::Kind::tensor) {
    return owned(value_of(item.tensor().clone()));
  }
  return owned(value_of(item, value.type, {Container::map, value.wrapping.key_type}));
}

Tensor flat_copy(const Value& value) {
  const Datum datum = datum_of(value.as_tensor());
  const Tensor& tensor = datum.tensor();
  return Tensor::borrow(tensor.type(), {tensor.size()}, const_cast<void*>(tensor.data())).clone();
}

Value make_map(std::span<const Value* const> parts) {
  if (parts.size() != 2) {
    fail(ErrorCode::invalid_argument, "a map is made of two tensors, its keys and its values");
  }
  const Tensor keys = flat_copy(required(parts[0]));
  if (keys.type() != ElementType::int64 && keys.type() != ElementType::string) {
    fail(ErrorCode::invalid_argument, "a map's keys are int64 or strings, not {}",
         name_of(keys.type()));
  }
  const Tensor values = flat_copy(required(parts[1]));
  return value_of(Datum::map(keys, values), values.type(), {Container::map, keys.type()});
}

Value make_sequence(std::span<const Value* const> parts) {
  if (parts.empty()) {
    fail(ErrorCode::invalid_argument, "a sequence needs an item, which gives it its type");
  }
  const Value& first = required(parts[0]);
  std::vector<Datum> items;
  for (const Value* part : parts) {
    const ValueKind kind = kind_of(required(part).wrapping);
    const bool is_like_first = part->wrapping == first.wrapping && part->type == first.type;
    if (!is_like_first || (kind != ValueKind::tensor && kind != ValueKind::map)) {
      fail(ErrorCode::invalid_argument, "a sequence holds tensors or maps, all of one type");
    }
    items.push_back(datum_of(*part).clone());
  }
  const Container container = first.is_tensor() ? Container::sequence : Container::sequence_of_maps;
  return value_of(Datum::sequence(std::move(items)), first.type,
                  {container, first.wrapping.key_type});
}

std::unique_ptr<Value> make_container(const Value* const* parts, size_t count, ValueKind kind) {
  if (kind != ValueKind::map && kind != ValueKind::sequence) {
    fail(ErrorCode::invalid_argument, "only a sequence or a map is made of other values");
  }
  return owned((kind == ValueKind::map ? make_map : make_sequence)(listed(parts, count)));
}

}  // namespace

Slots container_slots() {
  return {
      checked<make_container>("CreateValue"),
      checked<count_parts>("GetValueCount"),
      checked<part_of>("GetValue"),
  };
}

}  // namespace tenon::ort
