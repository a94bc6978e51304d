#pragma once

#include <filesystem>

#include "tenon/session.h"

namespace tenon {

/// The contents of a safetensors file, whose tensors are float32 or float64.
struct Safetensors {
  NamedTensors tensors;
  std::map<std::string, std::string> metadata;
};

/// The file appears whole, or not at all.
void write_safetensors(const std::filesystem::path& path, const Safetensors& contents);

Safetensors read_safetensors(const std::filesystem::path& path);

}  // namespace tenon
