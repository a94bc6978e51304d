#include "graph/attributes.h"

#include "base/error.h"

namespace tenon {

Attributes::Attributes(std::initializer_list<Entry> entries) : entries_(entries) {}

void Attributes::set(std::string_view name, Attribute value) {
  erase(name);
  entries_.emplace_back(name, std::move(value));
}

void Attributes::erase(std::string_view name) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.first == name; });
}

int64_t Attributes::integer(std::string_view name, int64_t fallback) const {
  return has(name) ? required<int64_t>(name) : fallback;
}

bool Attributes::flag(std::string_view name, bool fallback) const {
  return has(name) ? required<int64_t>(name) != 0 : fallback;
}

float Attributes::real(std::string_view name, float fallback) const {
  return has(name) ? required<float>(name) : fallback;
}

std::string Attributes::text(std::string_view name, const char* fallback) const {
  return has(name) ? required<std::string>(name) : fallback;
}

Integers Attributes::integers(std::string_view name, Integers fallback) const {
  if (has(name)) {
    return required<Integers>(name);
  }
  return fallback;
}

const Attribute* Attributes::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.first == name) {
      return &entry.second;
    }
  }
  return nullptr;
}

void Attributes::reject(std::string_view name) const {
  fail(ErrorCode::invalid_graph, "attribute \"{}\" {}", name,
       has(name) ? "has the wrong type" : "is missing");
}

}  // namespace tenon
