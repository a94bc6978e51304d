#include "ops/framework/containers.h"

#include "ops/framework/inference.h"

namespace tenon {

using Container = Wrapping::Container;

std::string describe_wrapped(const Wrapping& wrapping, const std::string& content) {
  std::string text = wrapping.is_optional ? "optional " : "";
  if (wrapping.container == Container::sequence) {
    text += "sequence of ";
  } else if (wrapping.container != Container::none) {
    text += wrapping.container == Container::map ? "map" : "sequence of maps";
    text += fmt::format(" from {} to ", name_of(wrapping.key_type));
  }
  return text + content;
}

std::string describe_type(const Fact& fact) {
  return describe_wrapped(fact.wrapping, std::string(name_of(fact.type)));
}

bool is_same_type(const Fact& first, const Fact& second) {
  return first.type == second.type && first.wrapping.container == second.wrapping.container &&
         first.wrapping.key_type == second.wrapping.key_type;
}

Fact sequence_of(const Fact& item) {
  const Wrapping& inner = item.wrapping;
  const bool is_map = inner.container == Container::map && !inner.is_optional;
  if (!inner.is_plain() && !is_map) {
    reject("a sequence cannot hold items of the type {}", describe_type(item));
  }
  const Container container = is_map ? Container::sequence_of_maps : Container::sequence;
  return {.type = item.type, .wrapping = {container, inner.key_type}};
}

Fact item_of(const Fact& sequence) {
  const Wrapping& outer = sequence.wrapping;
  const bool has_maps = outer.container == Container::sequence_of_maps;
  if (outer.container != Container::sequence && !has_maps) {
    reject("it takes a sequence, not {}", describe_type(sequence));
  }
  const Container container = has_maps ? Container::map : Container::none;
  return {.type = sequence.type, .wrapping = {container, outer.key_type}};
}

void require_tensor(const Fact& fact, std::string_view role) {
  if (!fact.wrapping.is_plain()) {
    reject("{} must be a tensor, not {}", role, describe_type(fact));
  }
}

}  // namespace tenon
