#include "ort/memory.h"

#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <utility>

#include "base/text/text.h"
#include "base/threads/fork.h"
#include "ort/environment.h"
#include "ort/slot.h"
#include "ort/slot_names.h"

namespace tenon::ort {
namespace {

constexpr std::align_val_t alignment{64};
/// Of OrtDeviceMemoryType.
constexpr int host_accessible = 5;

class OwnAllocator : public Allocator {
 public:
  explicit OwnAllocator(MemoryInfo memory)
      : Allocator{newest_version, take, give_back, memory_of, take, nullptr, nullptr, nullptr},
        memory_(std::move(memory)) {}

  const MemoryInfo& memory() const { return memory_; }

 private:
  static const MemoryInfo* memory_of(const Allocator* self) {
    return &static_cast<const OwnAllocator*>(self)->memory_;
  }

  static void* take(Allocator* self, size_t bytes) {
    auto& own = *static_cast<OwnAllocator*>(self);
    if (bytes == 0 || bytes > SIZE_MAX / 2) {
      return nullptr;
    }
    if (own.memory_.location.device == DeviceKind::cpu) {
      return operator new(bytes, alignment, std::nothrow);
    }
    try {
      const DeviceTensor block(ElementType::uint8, {static_cast<int64_t>(bytes)},
                               own.memory_.location);
      const std::lock_guard lock(own.mutex_);
      own.blocks_.emplace(block.data(), block);
      return block.data();
    } catch (const std::exception&) {
      return nullptr;
    }
  }

  static void give_back(Allocator* self, void* block) {
    auto& own = *static_cast<OwnAllocator*>(self);
    if (own.memory_.location.device == DeviceKind::cpu) {
      operator delete(block, alignment);
      return;
    }
    const std::lock_guard lock(own.mutex_);
    own.blocks_.erase(block);
  }

  MemoryInfo memory_;
  std::mutex mutex_;
  /// Those on a GPU.
  std::map<void*, DeviceTensor> blocks_;
};

[[noreturn]] void reject_memory(std::string_view name) {
  fail(ErrorCode::invalid_argument,
       R"(Tenon has no memory {}; it has "Cpu", "Cuda" and "CudaPinned")", in_quotes(name));
}

/// Pinned memory is ordinary memory of the host here.
std::unique_ptr<MemoryInfo> memory_named(std::string_view name, int allocator_type, int id,
                                         int memory_type) {
  constexpr std::string_view foreign_names =
      "Cann CannPinned DML Hip HipPinned OpenVINO_GPU OpenVINO_RT_NPU QnnHtpShared WebGPU_Buf "
      "WebGPU_Buffer WebNN_Ten WebNN_Tensor";
  const bool is_foreign = std::ranges::count(split(foreign_names, ' '), name) > 0;
  if (!is_foreign && name != "Cpu" && name != "CpuAligned4K" && name != "Cuda" &&
      name != "CudaPinned") {
    reject_memory(name);
  }
  const Location location = name == "Cuda" ? Location{DeviceKind::cuda, id} : Location();
  return owned(MemoryInfo{std::string(name), location, id, allocator_type, memory_type,
                          name == "CudaPinned", is_foreign});
}

std::unique_ptr<MemoryInfo> memory_on(std::string_view name, Hardware hardware,
                                      std::uint32_t vendor, std::int32_t id, int device_memory_type,
                                      size_t /*alignment*/, int allocator_type) {
  const bool is_foreign =
      hardware != Hardware::cpu && (hardware != Hardware::gpu || vendor != nvidia_vendor);
  const bool is_pinned = device_memory_type == host_accessible;
  const Location location = hardware == Hardware::gpu && !is_pinned && !is_foreign
                                ? Location{DeviceKind::cuda, id}
                                : Location();
  return owned(MemoryInfo{std::string(name), location, id, allocator_type, is_pinned ? -1 : 0,
                          is_pinned, is_foreign});
}

void hardware_of(const MemoryInfo* memory, Hardware* out) {
  *out = memory->is_foreign || memory->location.device == DeviceKind::cuda ? Hardware::gpu
                                                                           : Hardware::cpu;
}

std::uint32_t vendor_of(const MemoryInfo* memory) {
  return memory->is_pinned || memory->location.device == DeviceKind::cuda ? nvidia_vendor : 0;
}

Pairs* statistics_of(const Allocator& allocator) {
  if (allocator.version < 23 || allocator.statistics == nullptr) {
    return new Pairs();
  }
  Pairs* pairs = nullptr;
  check(allocator.statistics(&allocator, &pairs));
  return pairs;
}

/// For an object that only tunes ONNX Runtime. Callers need its address not to be null.
void* token() {
  static char address = 0;
  return &address;
}

}  // namespace

const MemoryInfo& MemoryInfo::usable() const {
  if (is_foreign) {
    reject_memory(name);
  }
  return *this;
}

Allocator& allocator_for(const MemoryInfo& memory) {
  static std::mutex& mutex = fork_safe_mutex();
  static auto& allocators = *new std::list<OwnAllocator>();
  const std::lock_guard lock(mutex);
  const auto found = std::ranges::find(allocators, memory.usable(), &OwnAllocator::memory);
  return found != allocators.end() ? *found : allocators.emplace_back(memory);
}

Allocator& allocator_at(Location location) {
  static Allocator& host = allocator_for({});
  return location.device == DeviceKind::cpu ? host
                                            : allocator_for({"Cuda", location, location.device_id});
}

const MemoryInfo& memory_at(Location location) {
  return static_cast<OwnAllocator&>(allocator_at(location)).memory();
}

void* allocate(Allocator& allocator, size_t bytes) {
  void* memory = bytes == 0 ? nullptr : allocator.allocate(&allocator, bytes);
  if (memory == nullptr && bytes > 0) {
    fail(ErrorCode::out_of_memory, "the allocator cannot give {} bytes", bytes);
  }
  return memory;
}

std::shared_ptr<void> freed_by(Allocator& allocator, void* memory) {
  if (memory == nullptr) {
    return nullptr;
  }
  return {memory, [&allocator](void* block) { allocator.free(&allocator, block); }};
}

char* allocate_text(Allocator& allocator, std::string_view text) {
  auto* copy = static_cast<char*>(allocate(allocator, text.size() + 1));
  *std::ranges::copy(text, copy).out = '\0';
  return copy;
}

char** allocate_texts(Allocator& allocator, std::span<const std::string> texts) {
  auto** list = static_cast<char**>(allocate(allocator, texts.size() * sizeof(char*)));
  for (size_t index = 0; index < texts.size(); ++index) {
    list[index] = allocate_text(allocator, texts[index]);
  }
  return list;
}

void fill_buffer(const void* elements, size_t needed, size_t width, void* buffer, size_t& count) {
  const size_t capacity = std::exchange(count, needed);
  if (buffer != nullptr && capacity < needed) {
    fail(ErrorCode::invalid_argument, "the buffer has room for {}, and needs {}", capacity, needed);
  }
  if (buffer != nullptr && needed > 0) {
    std::memcpy(buffer, elements, needed * width);
  }
}

void fill_text(const std::string& text, char* buffer, size_t& size) {
  fill_buffer(text.c_str(), text.size() + 1, 1, buffer, size);
}

Slots memory_slots() {
  return {
      checked<memory_named>("CreateMemoryInfo"),
      checked<memory_on>("CreateMemoryInfo_V2"),
      checked("CreateCpuMemoryInfo",
              [](int allocator_type, int memory_type) {
                return memory_named("Cpu", allocator_type, 0, memory_type);
              }),
      checked("CompareMemoryInfo", [](const MemoryInfo& left,
                                      const MemoryInfo& right) { return left == right ? 0 : -1; }),
      checked("MemoryInfoGetName", [](const MemoryInfo& memory) { return memory.name.c_str(); }),
      checked("MemoryInfoGetId", [](const MemoryInfo& memory) { return memory.id; }),
      checked("MemoryInfoGetMemType", [](const MemoryInfo& memory) { return memory.memory_type; }),
      checked("MemoryInfoGetType", [](const MemoryInfo& memory) { return memory.allocator_type; }),
      plain("MemoryInfoGetDeviceType", hardware_of),
      plain(
          "MemoryInfoGetDeviceMemType",
          +[](const MemoryInfo* memory) { return memory->is_pinned ? host_accessible : 0; }),
      plain("MemoryInfoGetVendorId", vendor_of),
      releases<MemoryInfo>("ReleaseMemoryInfo"),

      checked("GetAllocatorWithDefaultOptions", [] { return &allocator_at({}); }),
      checked("GetSharedAllocator",
              [](const Environment&, const MemoryInfo& memory) { return &allocator_for(memory); }),
      checked<allocate>("AllocatorAlloc"),
      checked("AllocatorFree",
              [](Allocator& allocator, void* block) { allocator.free(&allocator, block); }),
      checked("AllocatorGetInfo",
              [](const Allocator& allocator) { return allocator.info(&allocator); }),
      checked<statistics_of>("AllocatorGetStats"),

      // A session plans its own arena, and packs its own weights.
      checked("CreateArenaCfg", [](size_t, int, int, int) { return token(); }),
      checked("CreateArenaCfgV2",
              [](const char* const*, const size_t*, size_t) { return token(); }),
      checked<token>("CreatePrepackedWeightsContainer"),
      accepted("CreateAndRegisterAllocator"),
      accepted("CreateAndRegisterAllocatorV2"),
      accepted("RegisterAllocator"),
      accepted("UnregisterAllocator"),
  };
}

}  // namespace tenon::ort
