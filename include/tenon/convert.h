#pragma once

// Writing a model anew as ordinary ONNX: simplified, and if asked with smaller weights.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/export.h"
#include "tenon/session.h"

namespace tenon {

struct Progress {
  /// "calibrating", which counts samples, or "writing", which counts bytes.
  std::string_view stage;
  std::int64_t done = 0;
  std::int64_t total = 0;
};

struct WriteOptions {
  /// The file for the initialisers, named from the model's folder. If this is empty, they are
  /// embedded, unless the model would pass 2 GB: then they go to its name with ".data" added.
  std::string external_data{};
  /// Initialisers of fewer bytes stay embedded. By default that is 1024.
  std::optional<std::int64_t> external_threshold{};
  /// It may throw, to stop the work.
  std::function<void(const Progress&)> progress{};
};

struct WrittenModel {
  std::filesystem::path path;
  std::int64_t bytes = 0;
  /// Empty if there is no external data.
  std::filesystem::path data_path{};
  std::int64_t data_bytes = 0;
};

struct ConvertOptions {
  WriteOptions write{};
  /// Needed only for those that take the place of a standard operator, or to run the model.
  std::vector<CustomOperator> custom_operators{};
};

struct Conversion {
  WrittenModel written;
  std::int64_t nodes_before = 0;
  std::int64_t nodes_after = 0;
};

/// With default options it only simplifies the graph. Metadata, functions and operators that Tenon
/// does not know are carried through. Weights stream through one at a time, and a failure or a kill
/// leaves an old `output` whole. That may be the model's own file.
TENON_API Conversion convert(const std::filesystem::path& model,
                             const std::filesystem::path& output,
                             const ConvertOptions& options = {});
TENON_API Conversion convert_bytes(std::span<const std::byte> model,
                                   const std::filesystem::path& output,
                                   const ConvertOptions& options = {});

}  // namespace tenon
