// The environment, its logging, and lists of keys and values.

#include "ort/environment.h"

#include <cstdio>

#include "ort/slot.h"

namespace tenon::ort {
namespace {

std::unique_ptr<Environment> make_environment(LoggingFunction function, void* parameter,
                                              Severity least, const char* id,
                                              const ThreadingOptions* threading) {
  return owned(Environment{{least, id == nullptr ? "" : id, function, parameter},
                           threading == nullptr ? ThreadingOptions() : *threading});
}

void log_for_caller(const Logger& logger, Severity severity, std::string_view message,
                    const std::filesystem::path& file, int line, std::string_view function) {
  logger.log(severity, std::string(message),
             fmt::format("{}:{} {}", file.filename().string(), line, function));
}

void add_pair(Pairs* pairs, const char* key, const char* value) {
  if (key != nullptr && value != nullptr) {
    pairs->entries[key] = value;
    pairs->list();
  }
}

void remove_pair(Pairs* pairs, const char* key) {
  if (key != nullptr) {
    pairs->entries.erase(key);
    pairs->list();
  }
}

void list_pairs(const Pairs* pairs, const char* const** keys, const char* const** values,
                size_t* count) {
  *keys = pairs->keys.data();
  *values = pairs->values.data();
  *count = pairs->keys.size();
}

}  // namespace

void Logger::log(Severity severity, const std::string& message, const std::string& place) const {
  if (severity < least) {
    return;
  }
  if (function != nullptr) {
    function(parameter, severity, "onnxruntime", id.c_str(), place.c_str(), message.c_str());
    return;
  }
  constexpr std::string_view letters = "VIWEF";
  const char letter = letters[std::min(static_cast<size_t>(severity), letters.size() - 1)];
  std::fputs(fmt::format("[{}:{}, {}] {}\n", letter, id, place, message).c_str(), stderr);
}

void Pairs::list() {
  keys.clear();
  values.clear();
  for (const auto& [key, value] : entries) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
}

const char* value_in(const Entries& entries, const char* key) {
  const auto found = key == nullptr ? entries.end() : entries.find(key);
  return found == entries.end() ? nullptr : found->second.c_str();
}

Entries entries_from(const char* const* keys, const char* const* values, size_t count) {
  Entries entries;
  for (size_t index = 0; index < count; ++index) {
    entries[&required(listed(keys, count)[index])] = &required(listed(values, count)[index]);
  }
  return entries;
}

Slots environment_slots() {
  return {
      checked("CreateEnv",
              [](Severity least, const char* id) {
                return make_environment(nullptr, nullptr, least, id, nullptr);
              }),
      checked("CreateEnvWithCustomLogger",
              [](LoggingFunction function, void* parameter, Severity least, const char* id) {
                return make_environment(function, parameter, least, id, nullptr);
              }),
      checked("CreateEnvWithGlobalThreadPools",
              [](Severity least, const char* id, const ThreadingOptions* threading) {
                return make_environment(nullptr, nullptr, least, id, threading);
              }),
      checked<make_environment>("CreateEnvWithCustomLoggerAndGlobalThreadPools"),
      checked("CreateEnvWithOptions",
              [](const EnvironmentFields& fields) {
                return make_environment(fields.logging_function, fields.logging_parameter,
                                        fields.severity, fields.log_id, fields.threading);
              }),
      checked("UpdateEnvWithCustomLogLevel",
              [](Environment& environment, Severity least) { environment.logger.least = least; }),
      releases<Environment>("ReleaseEnv"),
      // Tenon sends no telemetry.
      accepted("EnableTelemetryEvents"),
      accepted("DisableTelemetryEvents"),
      accepted("SetLanguageProjection"),

      checked("CreateThreadingOptions", [] { return owned(ThreadingOptions()); }),
      checked("SetGlobalIntraOpNumThreads",
              [](ThreadingOptions& options, int threads) { options.threads = threads; }),
      checked("SetGlobalDenormalAsZero",
              [](ThreadingOptions& options) { options.flushes_denormals = true; }),
      releases<ThreadingOptions>("ReleaseThreadingOptions"),
      accepted("SetGlobalInterOpNumThreads"),
      accepted("SetGlobalSpinControl"),
      accepted("SetGlobalIntraOpThreadAffinity"),

      checked<log_for_caller>("Logger_LogMessage"),
      checked("Logger_GetLoggingSeverityLevel", [](const Logger& logger) { return logger.least; }),

      plain(
          "CreateKeyValuePairs", +[](Pairs** out) { *out = new Pairs(); }),
      plain("AddKeyValuePair", add_pair),
      plain("RemoveKeyValuePair", remove_pair),
      plain(
          "GetKeyValue",
          +[](const Pairs* pairs, const char* key) { return value_in(pairs->entries, key); }),
      plain("GetKeyValuePairs", list_pairs),
      releases<Pairs>("ReleaseKeyValuePairs"),
  };
}

}  // namespace tenon::ort
