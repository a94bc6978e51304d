#pragma once

#include <string>
#include <vector>

#include "ort/abi.h"
#include "tenon/onnxruntime.h"

namespace tenon::ort {

struct Logger {
  /// Below 0 in a session's options, which leaves it to the environment.
  Severity least = Severity::warning;
  std::string id{};
  /// Without one, messages go to the standard error stream.
  LoggingFunction function = nullptr;
  void* parameter = nullptr;

  void log(Severity severity, const std::string& message, const std::string& place = "tenon") const;
};

struct ThreadingOptions {
  int threads = 0;
  bool flushes_denormals = false;
};

struct Environment {
  Logger logger;
  /// For sessions that give up threads of their own.
  ThreadingOptions shared{};
};

/// Entries as C reads them.
struct Pairs {
  explicit Pairs(Entries first = {}) : entries(std::move(first)) { list(); }
  Pairs(const Pairs&) = delete;
  Pairs& operator=(const Pairs&) = delete;

  /// Brings `keys` and `values` up to date.
  void list();

  Entries entries;
  std::vector<const char*> keys;
  std::vector<const char*> values;
};

/// Null if there is no such entry.
const char* value_in(const Entries& entries, const char* key);

Entries entries_from(const char* const* keys, const char* const* values, size_t count);

}  // namespace tenon::ort
