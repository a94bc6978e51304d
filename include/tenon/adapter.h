#pragma once

// LoRA adapters, in ONNX Runtime's format.

#include <cstddef>
#include <filesystem>
#include <span>

#include "tenon/export.h"
#include "tenon/session.h"

namespace tenon {

struct Adapter {
  static constexpr int format_version = 1;

  /// Both mean what the adapter's author likes.
  int adapter_version = 0;
  int model_version = 0;
  /// A run takes these as further inputs, in place of the model's defaults.
  NamedTensors parameters{};
};

TENON_API Adapter read_adapter(const std::filesystem::path& path);
TENON_API Adapter read_adapter_bytes(std::span<const std::byte> bytes);
/// A failure leaves an old file whole.
TENON_API void write_adapter(const Adapter& adapter, const std::filesystem::path& path);

}  // namespace tenon
