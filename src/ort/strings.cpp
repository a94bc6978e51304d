// Reading and writing tensors of strings.

#include "ort/slot.h"
#include "ort/value.h"

namespace tenon::ort {
namespace {

std::string& string_at(const Value& value, size_t index) {
  require_index(index, value.strings().size());
  return value.strings()[index];
}

void require_one_each(const Value& value, size_t count) {
  if (count != value.strings().size()) {
    fail(ErrorCode::invalid_argument, "the tensor has {} strings, not {}", value.strings().size(),
         count);
  }
}

void fill_all(Value& value, const char* const* texts, size_t count) {
  require_one_each(value, count);
  const std::span<std::string> strings = value.strings();
  for (size_t index = 0; index < count; ++index) {
    strings[index] = &required(listed(texts, count)[index]);
  }
}

size_t total_length(const Value& value) {
  size_t length = 0;
  for (const std::string& text : value.strings()) {
    length += text.size();
  }
  return length;
}

void require_room(size_t capacity, size_t needed) {
  if (capacity < needed) {
    fail(ErrorCode::invalid_argument, "the buffer has {} bytes, and the text needs {}", capacity,
         needed);
  }
}

void read_all(const Value& value, char* buffer, size_t capacity, size_t* offsets, size_t count) {
  require_one_each(value, count);
  const std::span<char> target = listed(buffer, total_length(value));
  require_room(capacity, target.size());
  const std::span<std::string> strings = value.strings();
  size_t offset = 0;
  for (size_t index = 0; index < count; ++index) {
    listed(offsets, count)[index] = offset;
    std::ranges::copy(strings[index], target.subspan(offset).begin());
    offset += strings[index].size();
  }
}

void read_one(const Value& value, size_t capacity, size_t index, char* buffer) {
  const std::string& text = string_at(value, index);
  require_room(capacity, text.size());
  std::ranges::copy(text, listed(buffer, text.size()).begin());
}

char* resize_one(Value& value, size_t index, size_t length) {
  std::string& text = string_at(value, index);
  text.resize(length);
  return text.data();
}

}  // namespace

Slots string_slots() {
  return {
      checked<fill_all>("FillStringTensor"),
      checked("FillStringTensorElement", [](Value& value, std::string_view text,
                                            size_t index) { string_at(value, index) = text; }),
      checked<resize_one>("GetResizedStringTensorElementBuffer"),
      checked<total_length>("GetStringTensorDataLength"),
      checked<read_all>("GetStringTensorContent"),
      checked("GetStringTensorElementLength",
              [](const Value& value, size_t index) { return string_at(value, index).size(); }),
      checked<read_one>("GetStringTensorElement"),
  };
}

}  // namespace tenon::ort
