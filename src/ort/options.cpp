// The options of sessions and of runs. providers.cpp has those that choose a device.

#include "ort/options.h"

#include "base/text/text.h"
#include "ort/slot.h"
#include "ort/value.h"
#include "tenon/adapter.h"

namespace tenon::ort {
namespace {

using Path = std::filesystem::path;

void set_optimization_level(Options& options, int level) {
  constexpr int all = 99;
  if ((level < 0 || level > 3) && level != all) {
    fail(ErrorCode::invalid_argument, "{} is not an optimisation level", level);
  }
  options.settings.options.optimize = level > 0;
}

void add_initializer(Options& options, std::string_view name, const Value& value) {
  if (!options.settings.options.initializers.emplace(name, datum_of(value.as_tensor()).tensor())
           .second) {
    fail(ErrorCode::invalid_argument, "the initialiser {} is given twice", in_quotes(name));
  }
}

void add_initializers(Options& options, const char* const* names, const Value* const* values,
                      size_t count) {
  for (size_t index = 0; index < count; ++index) {
    add_initializer(options, &required(listed(names, count)[index]),
                    required(listed(values, count)[index]));
  }
}

void add_files(Options& options, const Path::value_type* const* names,
               const std::byte* const* contents, const size_t* lengths, size_t count) {
  for (size_t index = 0; index < count; ++index) {
    const Path name = &required(listed(names, count)[index]);
    options.settings.options.external_files[name.string()] =
        listed(listed(contents, count)[index], listed(lengths, count)[index]);
  }
}

void add_entry(Entries& entries, std::string_view key, std::string_view value) {
  if (key.empty()) {
    fail(ErrorCode::invalid_argument, "a config entry needs a key");
  }
  entries[std::string(key)] = value;
}

void get_entry(const Options& options, const char& key, char* buffer, size_t& size) {
  const char* value = value_in(options.settings.entries, &key);
  if (value == nullptr) {
    fail(ErrorCode::invalid_argument, "the session options have no entry {}", in_quotes(&key));
  }
  fill_text(value, buffer, size);
}

void set_logging_function(Options& options, LoggingFunction function, void* parameter) {
  options.logger.function = function;
  options.logger.parameter = parameter;
}

Slots session_option_slots() {
  return {
      checked("CreateSessionOptions", [] { return std::make_unique<Options>(); }),
      checked("CloneSessionOptions", [](const Options& options) { return owned(options); }),
      releases<Options>("ReleaseSessionOptions"),
      checked<set_optimization_level>("SetSessionGraphOptimizationLevel"),
      checked("SetOptimizedModelFilePath",
              [](Options& options, const Path& path) { options.settings.optimized_model = path; }),
      checked("SetIntraOpNumThreads",
              [](Options& options, int threads) { options.settings.options.threads = threads; }),
      checked("DisablePerSessionThreads",
              [](Options& options) { options.has_own_threads = false; }),
      checked("EnableProfiling",
              [](Options& options, const Path& prefix) { options.profile_prefix = prefix; }),
      checked("DisableProfiling", [](Options& options) { options.profile_prefix.reset(); }),
      checked("SessionOptionsSetLoadCancellationFlag",
              [](Options& options, bool cancels) { options.cancel.is_set = cancels; }),

      checked("SetSessionLogId",
              [](Options& options, std::string_view id) { options.logger.id = id; }),
      checked("SetSessionLogSeverityLevel",
              [](Options& options, Severity least) { options.logger.least = least; }),
      checked<set_logging_function>("SetUserLoggingFunction"),

      checked("AddFreeDimensionOverride",
              [](Options& options, std::string_view denotation, int64_t size) {
                options.settings.options.axis_sizes_by_denotation[std::string(denotation)] = size;
              }),
      checked("AddFreeDimensionOverrideByName",
              [](Options& options, std::string_view name, int64_t size) {
                options.settings.options.axis_sizes[std::string(name)] = size;
              }),
      checked<add_initializer>("AddInitializer"),
      checked<add_initializers>("AddExternalInitializers"),
      checked<add_files>("AddExternalInitializersFromFilesInMemory"),

      checked("AddSessionConfigEntry",
              [](Options& options, std::string_view key, std::string_view value) {
                add_entry(options.settings.entries, key, value);
              }),
      checked("HasSessionConfigEntry",
              [](const Options& options, const char* key) {
                return int{value_in(options.settings.entries, key) != nullptr};
              }),
      checked<get_entry>("GetSessionConfigEntry"),
      checked(
          "GetSessionOptionsConfigEntries",
          [](const Options& options) { return std::make_unique<Pairs>(options.settings.entries); }),

      checked("EnableMemPattern", [](Options& options) { options.has_memory_pattern = true; }),
      checked("DisableMemPattern", [](Options& options) { options.has_memory_pattern = false; }),
      checked("GetMemPatternEnabled",
              [](const Options& options) { return int{options.has_memory_pattern}; }),
      checked("SetSessionExecutionMode",
              [](Options& options, int mode) { options.execution_mode = mode; }),
      checked("GetSessionExecutionMode",
              [](const Options& options) { return options.execution_mode; }),
      accepted("EnableCpuMemArena"),
      accepted("DisableCpuMemArena"),
      accepted("SetInterOpNumThreads"),
      accepted("SetSessionLogVerbosityLevel"),
      accepted("SetDeterministicCompute"),
  };
}

Slots run_option_slots() {
  return {
      checked("CreateRunOptions", [] { return std::make_unique<CallOptions>(); }),
      releases<CallOptions>("ReleaseRunOptions"),
      checked("RunOptionsSetTerminate",
              [](CallOptions& options) { options.terminate.is_set = true; }),
      checked("RunOptionsUnsetTerminate",
              [](CallOptions& options) { options.terminate.is_set = false; }),
      checked("RunOptionsEnableProfiling",
              [](CallOptions& options, const Path& prefix) { options.profile_prefix = prefix; }),
      checked("RunOptionsDisableProfiling",
              [](CallOptions& options) { options.profile_prefix.reset(); }),
      // The allocator would say where the parameters lie. A run copies them to its device.
      checked("CreateLoraAdapter",
              [](const Path& path, Allocator*) { return owned(read_adapter(path)); }),
      checked("CreateLoraAdapterFromArray",
              [](const std::byte* bytes, size_t size, Allocator*) {
                return owned(read_adapter_bytes(listed(bytes, size)));
              }),
      releases<Adapter>("ReleaseLoraAdapter"),
      checked("RunOptionsAddActiveLoraAdapter",
              [](CallOptions& options, const Adapter& adapter) {
                options.adapted.insert(options.adapted.end(), adapter.parameters.begin(),
                                       adapter.parameters.end());
              }),
      checked("AddRunConfigEntry",
              [](CallOptions& options, std::string_view key, std::string_view value) {
                add_entry(options.entries, key, value);
              }),
      plain(
          "GetRunConfigEntry", +[](const CallOptions* options,
                                   const char* key) { return value_in(options->entries, key); }),
      checked("RunOptionsSetRunLogSeverityLevel",
              [](CallOptions& options, int level) { options.severity = level; }),
      checked("RunOptionsGetRunLogSeverityLevel",
              [](const CallOptions& options) { return options.severity; }),
      checked("RunOptionsSetRunLogVerbosityLevel",
              [](CallOptions& options, int level) { options.verbosity = level; }),
      checked("RunOptionsGetRunLogVerbosityLevel",
              [](const CallOptions& options) { return options.verbosity; }),
      checked(
          "RunOptionsSetRunTag",
          [](CallOptions& options, const char* tag) { options.tag = tag == nullptr ? "" : tag; }),
      checked("RunOptionsGetRunTag",
              [](const CallOptions& options) { return options.tag.c_str(); }),
  };
}

}  // namespace

Slots option_slots() {
  Slots slots = session_option_slots();
  std::ranges::copy(run_option_slots(), std::back_inserter(slots));
  return slots;
}

}  // namespace tenon::ort
