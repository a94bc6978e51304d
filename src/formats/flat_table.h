#pragma once

// Reading a FlatBuffer by the numbers of its fields. Each is verified as it is read, so no code
// has to be generated from a schema.

#include <flatbuffers/flatbuffers.h>

#include <span>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace tenon {

/// One that is absent reads as if all its fields were.
class FlatTable {
 public:
  /// The buffer must be aligned to 8 bytes, and outlive its tables.
  static FlatTable root_of(std::string_view buffer) {
    check(buffer.size() >= 8 && buffer.size() < FLATBUFFERS_MAX_BUFFER_SIZE);
    return FlatTable(buffer, nullptr).table_at(bytes_of(buffer));
  }

  static flatbuffers::voffset_t slot_of(int field) {
    return flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(field));
  }

  bool is_present() const { return table_ != nullptr; }

  template <typename T>
  T number(int field, T fallback = 0) const {
    check(!is_present() || table_->VerifyField<T>(verifier(), slot_of(field), sizeof(T)));
    return is_present() ? table_->GetField<T>(slot_of(field), fallback) : fallback;
  }

  FlatTable table(int field) const {
    return table_at(is_present() ? table_->GetAddressOf(slot_of(field)) : nullptr);
  }

  /// The memory of a string, or of a list of numbers of this width.
  std::string_view bytes(int field, size_t width = 1) const {
    return list_at(is_present() ? table_->GetAddressOf(slot_of(field)) : nullptr, width);
  }

  template <typename T>
  std::vector<T> numbers(int field) const {
    const std::string_view memory = bytes(field, sizeof(T));
    std::vector<T> values(memory.size() / sizeof(T));
    std::ranges::copy(memory, reinterpret_cast<char*>(values.data()));
    return values;
  }

  std::vector<FlatTable> tables(int field) const {
    std::vector<FlatTable> all;
    for (const flatbuffers::uoffset_t& offset : offsets(field)) {
      all.push_back(table_at(reinterpret_cast<const std::uint8_t*>(&offset)));
    }
    return all;
  }

  std::vector<std::string_view> texts(int field) const {
    std::vector<std::string_view> all;
    for (const flatbuffers::uoffset_t& offset : offsets(field)) {
      all.push_back(list_at(reinterpret_cast<const std::uint8_t*>(&offset), 1));
    }
    return all;
  }

 private:
  FlatTable(std::string_view buffer, const flatbuffers::Table* table)
      : buffer_(buffer), table_(table) {}

  static void check(bool is_sound) {
    if (!is_sound) {
      fail(ErrorCode::damaged_file, "it is not a valid FlatBuffer");
    }
  }

  static const std::uint8_t* bytes_of(std::string_view text) {
    return reinterpret_cast<const std::uint8_t*>(text.data());
  }

  flatbuffers::Verifier verifier() const { return {bytes_of(buffer_), buffer_.size()}; }

  const std::uint8_t* follow(const std::uint8_t* offset) const {
    const flatbuffers::uoffset_t distance = verifier().VerifyOffset(offset - bytes_of(buffer_));
    check(distance != 0);
    return offset + distance;
  }

  FlatTable table_at(const std::uint8_t* offset) const {
    const std::uint8_t* start = offset == nullptr ? nullptr : follow(offset);
    check(start == nullptr || verifier().VerifyTableStart(start));
    return {buffer_, reinterpret_cast<const flatbuffers::Table*>(start)};
  }

  std::string_view list_at(const std::uint8_t* offset, size_t width) const {
    if (offset == nullptr) {
      return {};
    }
    const std::uint8_t* start = follow(offset);
    check(verifier().VerifyVectorOrString(start, width));
    return {reinterpret_cast<const char*>(start) + sizeof(flatbuffers::uoffset_t),
            flatbuffers::ReadScalar<flatbuffers::uoffset_t>(start) * width};
  }

  std::span<const flatbuffers::uoffset_t> offsets(int field) const {
    const std::string_view memory = bytes(field, sizeof(flatbuffers::uoffset_t));
    return {reinterpret_cast<const flatbuffers::uoffset_t*>(memory.data()),
            memory.size() / sizeof(flatbuffers::uoffset_t)};
  }

  std::string_view buffer_;
  const flatbuffers::Table* table_;
};

/// `bytes` if they are aligned as a FlatBuffer needs, and otherwise a copy of them in `spare`.
inline std::string_view aligned_for_tables(std::string_view bytes, std::vector<char>& spare) {
  if (reinterpret_cast<std::uintptr_t>(bytes.data()) % 8 == 0) {
    return bytes;
  }
  spare.assign(bytes.begin(), bytes.end());
  return {spare.data(), spare.size()};
}

}  // namespace tenon
