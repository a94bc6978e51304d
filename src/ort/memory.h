#pragma once

// Where memory is, allocators, and text on its way to the caller.

#include <span>
#include <string>
#include <string_view>

#include "ort/abi.h"
#include "tenon/binding.h"

namespace tenon::ort {

inline constexpr std::uint32_t nvidia_vendor = 0x10DE;

struct MemoryInfo {
  std::string name = "Cpu";
  Location location{};
  // Only handed back to the caller.
  int id = 0;
  int allocator_type = 0;
  int memory_type = 0;
  bool is_pinned = false;
  /// Of another provider. Clients describe such memory in case they need it, and nothing can lie
  /// there.
  bool is_foreign = false;

  /// Throws if it is foreign.
  const MemoryInfo& usable() const;
  bool operator==(const MemoryInfo&) const = default;
};

/// These live as long as the process, so no tensor can outlive its allocator.
Allocator& allocator_for(const MemoryInfo& memory);
Allocator& allocator_at(Location location);
const MemoryInfo& memory_at(Location location);

/// Throws where the allocator returns null. No bytes are null.
void* allocate(Allocator& allocator, size_t bytes);

/// Hands the memory back to the allocator when its last owner goes.
std::shared_ptr<void> freed_by(Allocator& allocator, void* memory);

/// A copy in the allocator's memory, for the caller to free.
char* allocate_text(Allocator& allocator, std::string_view text);
/// The same for an array of them. It is null if there are none.
char** allocate_texts(Allocator& allocator, std::span<const std::string> texts);

/// Fills a buffer of `count` elements, and sets `count` to what is needed. A null buffer only asks.
void fill_buffer(const void* elements, size_t needed, size_t width, void* buffer, size_t& count);
/// The same, with the text's final zero.
void fill_text(const std::string& text, char* buffer, size_t& size);

}  // namespace tenon::ort
