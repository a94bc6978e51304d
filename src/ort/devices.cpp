// ONNX Runtime's newer way to choose a provider: from a list of devices, or by a policy.

#include <array>

#include "ort/session.h"
#include "ort/slot.h"

namespace tenon::ort {
namespace {

/// It stands both for a piece of hardware and for its pairing with a provider.
struct ListedDevice {
  DeviceKind kind;
  const char* provider;
  const char* vendor;
  std::uint32_t vendor_id;
};

constexpr ListedDevice the_cpu{DeviceKind::cpu, cpu_provider, "", 0};
constexpr ListedDevice the_gpu{DeviceKind::cuda, cuda_provider, "NVIDIA", nvidia_vendor};

/// Looking at a GPU takes some of its memory, so only the first is listed. The provider's
/// `device_id` reaches the others.
std::span<const ListedDevice* const> usable_devices() {
  static constexpr std::array<const ListedDevice*, 2> both = {&the_cpu, &the_gpu};
  return std::span(both).first(device_status(DeviceKind::cuda).usable ? 2 : 1);
}

size_t list_devices(const Environment& /*environment*/, const ListedDevice* const*& devices) {
  const auto usable = usable_devices();
  devices = usable.data();
  return usable.size();
}

void fill_devices(const Environment& /*environment*/, const ListedDevice** devices,
                  size_t capacity) {
  const auto usable = usable_devices();
  fill_buffer(static_cast<const void*>(usable.data()), usable.size(), sizeof(void*),
              static_cast<void*>(devices), capacity);
}

void append_devices(Options& options, Environment& /*environment*/,
                    const ListedDevice* const* devices, size_t device_count,
                    const char* const* keys, const char* const* values, size_t count) {
  require_index(0, device_count);
  append_provider(options, required(required(devices)).kind, entries_from(keys, values, count));
}

void set_policy(Options& options, int policy) {
  constexpr int prefer_gpu = 3;
  constexpr int max_performance = 4;
  if (policy == prefer_gpu || policy == max_performance) {
    append_provider(options, usable_devices().back()->kind, {});
  }
}

const Pairs* no_pairs(const ListedDevice* /*device*/) {
  static const Pairs none;
  return &none;
}

const MemoryInfo* memory_of(const ListedDevice* device, int device_memory_type) {
  return device_memory_type == 0 ? &memory_at({device->kind}) : nullptr;
}

/// Where a run would rather have each of its inputs or outputs.
template <auto list>
void fill_memories(const LoadedModel& model, const MemoryInfo** memories, size_t count) {
  const std::vector<ValueInfo>& infos = (model.session.*list)();
  for (size_t index = 0; index < count; ++index) {
    require_index(index, infos.size());
    const Value like{infos[index].wrapping, infos[index].type};
    listed(memories, count)[index] = &memory_at(like.is_bindable() ? model.location : Location());
  }
}

void fill_devices_of(const LoadedModel& model, const ListedDevice** devices, size_t count) {
  std::ranges::fill(listed(devices, count),
                    model.location.device == DeviceKind::cuda ? &the_gpu : &the_cpu);
}

}  // namespace

Slots device_slots() {
  using Device = const ListedDevice*;
  return {
      checked<list_devices>("GetEpDevices"),
      checked("GetNumHardwareDevices", [](const Environment&) { return usable_devices().size(); }),
      checked<fill_devices>("GetHardwareDevices"),
      checked<append_devices>("SessionOptionsAppendExecutionProvider_V2"),
      checked<set_policy>("SessionOptionsSetEpSelectionPolicy"),

      plain(
          "EpDevice_EpName", +[](Device device) { return device->provider; }),
      plain(
          "EpDevice_EpVendor", +[](Device) { return "Tenon"; }),
      plain("EpDevice_EpMetadata", no_pairs),
      plain("EpDevice_EpOptions", no_pairs),
      plain(
          "EpDevice_Device", +[](Device device) { return device; }),
      plain("EpDevice_MemoryInfo", memory_of),
      plain(
          "HardwareDevice_Type",
          +[](Device device) { return device == &the_gpu ? Hardware::gpu : Hardware::cpu; }),
      plain(
          "HardwareDevice_Vendor", +[](Device device) { return device->vendor; }),
      plain(
          "HardwareDevice_VendorId", +[](Device device) { return device->vendor_id; }),
      plain(
          "HardwareDevice_DeviceId", +[](Device) { return std::uint32_t{0}; }),
      plain("HardwareDevice_Metadata", no_pairs),

      checked<fill_memories<&Session::inputs>>("SessionGetMemoryInfoForInputs"),
      checked<fill_memories<&Session::outputs>>("SessionGetMemoryInfoForOutputs"),
      checked<fill_devices_of>("SessionGetEpDeviceForInputs"),
      checked<fill_devices_of>("SessionGetEpDeviceForOutputs"),
  };
}

}  // namespace tenon::ort
