#pragma once

#include <optional>

#include "ort/environment.h"

namespace tenon::ort {

/// Another thread may set it while the options are in use.
struct Flag {
  Flag() = default;
  Flag(const Flag& other) : is_set(other.is_set.load()) {}
  Flag& operator=(const Flag&) = delete;

  std::atomic<bool> is_set = false;
};

struct OperatorDomain {
  std::string name;
  std::vector<const NativeOperator*> operators{};
};

/// A session's.
struct Options {
  Settings settings;
  /// The first provider that is appended takes the whole model.
  bool has_provider = false;
  bool has_own_threads = true;
  std::optional<std::filesystem::path> profile_prefix;
  Logger logger{.least = Severity{-1}};
  /// The caller keeps them alive.
  std::vector<const OperatorDomain*> domains;
  Flag cancel;
  // Only handed back to the caller.
  bool has_memory_pattern = true;
  int execution_mode = 0;
};

/// A run's.
struct CallOptions {
  Flag terminate;
  Entries entries;
  std::optional<std::filesystem::path> profile_prefix;
  /// The parameters of its LoRA adapters.
  std::vector<std::pair<std::string, Tensor>> adapted;
  // Only handed back to the caller.
  int severity = -1;
  int verbosity = 0;
  std::string tag;
};

/// Throws if it is the GPU, and that cannot be used.
void append_provider(Options& options, DeviceKind device, const Entries& provider_options);

/// The operators of the options' domains. They log through `logger`.
std::vector<CustomOperator> operators_of(const Options& options, const Logger& logger);

}  // namespace tenon::ort
